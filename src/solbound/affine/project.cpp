#include "solbound/affine/project.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "solbound/affine/effort.h"

namespace solbound {
namespace {

constexpr int case_limit = 512;
constexpr int digit_limit = 32;
constexpr std::size_t guard_limit = 64;

/// Holds when an integer v has `lower` <= a * v and b * v <= `upper`.
Index has_integer_between(const Index& lower, Int a, const Index& upper, Int b) {
  if (a == 1 || b == 1) return upper * a - lower * b;
  if (a % b == 0) return (upper - upper % b) * (a / b) - lower;
  if (b % a == 0) return upper - (lower + (-lower) % a) * (b / a);
  return upper / b * a - lower;
}

/// Fourier-Motzkin elimination, exact on integers. Fails if a variable still to go would end up inside a division.
std::optional<System> without_variable(const System& system, int variable, int kept) {
  const Index self = Index::variable(variable);
  std::vector<std::pair<Index, Int>> lowers{{system.box[variable].low, 1}};
  std::vector<std::pair<Index, Int>> uppers{{system.box[variable].high, 1}};
  System result{with(system.box, variable, Range{0, 0}), {}};
  for (const Index& guard : system.guards) {
    const Int coefficient = guard.coefficient(variable);
    if (coefficient == 0) result.guards.push_back(guard);
    if (coefficient > 0) lowers.emplace_back(self * coefficient - guard, coefficient);
    if (coefficient < 0) uppers.emplace_back(guard - self * coefficient, -coefficient);
  }
  for (const auto& [lower, a] : lowers) {
    for (const auto& [upper, b] : uppers) {
      // A gap this wide always holds an integer (Pugh's dark shadow).
      if (range_of(upper * a - lower * b, system.box).low >= Wide{a - 1} * (b - 1)) continue;
      result.guards.push_back(has_integer_between(lower, a, upper, b));
    }
  }
  if (!result.normalise()) return System{with(system.box, variable, Range{0, -1}), {}};
  for (const Index& guard : result.guards) {
    const auto is_stuck = [&](const Index::Term& term) { return term.atom && variables(term) >= bit(kept); };
    if (std::ranges::any_of(guard.terms(), is_stuck)) return std::nullopt;
  }
  return result.guards.size() <= guard_limit ? std::optional(result) : std::nullopt;
}

/// Splits a variable that is divided into its two digits, which is how a reshape made it.
bool split_digits(System& system, int kept) {
  for (const Index& guard : system.guards) {
    const std::optional<Index::Term> term = innermost_division(guard, ~(bit(kept) - 1));
    if (!term) continue;
    const Index& dividend = term->atom->left;
    const int variable = (dividend - dividend.constant()).as_variable();
    if (variable < 0 || length(system.box) > digit_limit) continue;
    const Int base = term->atom->right.constant();
    const Index high = Index::variable(system.add_variable(range_of(dividend / base, system.box)));
    const Index low = Index::variable(system.add_variable({0, base - 1}));
    system.replace(variable, high * base + low - dividend.constant());
    return true;
  }
  return false;
}

/// Replaces a variable for which two guards leave at most one value, whatever the others are. That keeps the guards
/// few, where elimination would pair each with each.
bool replace_determined(System& system, int kept) {
  const auto is_kept = [&](const Index::Term& term) { return variables(term) < bit(kept); };
  for (const Index& upper : system.guards) {
    for (const Index& lower : system.guards) {
      if (upper.variables() != lower.variables() || upper.filter(is_kept) != -lower.filter(is_kept)) continue;
      for (const Index::Term& term : lower.terms()) {
        if (is_kept(term) || term.coefficient <= 1 || upper.coefficient(term.variable) != -term.coefficient) continue;
        const Index known = upper.filter(is_kept);
        const Int above = range_of(upper - known + Index(term), system.box).high;
        const Int below = range_of(lower + known - Index(term), system.box).high;
        if (Wide{above} + below >= term.coefficient) continue;
        system.replace(term.variable, (known + above) / term.coefficient);
        return true;
      }
    }
  }
  return false;
}

class Projector {
 public:
  explicit Projector(int kept) : kept_(kept) {}

  void eliminate(System system) {
    do {
      if (!system.normalise()) return;
    } while (split_digits(system, kept_));
    system.lift_divisions(kept_);
    while (system.normalise()) {
      if (is_out_of_steps()) {
        result.exact = false;
        return;
      }
      if (system.solve_equation(kept_) || replace_determined(system, kept_)) continue;
      const std::vector<int> remaining = remaining_variables(system);
      if (remaining.empty()) {
        system.box.resize(kept_);
        result.systems.push_back(std::move(system));
        return;
      }
      std::optional<System> best;
      for (const int variable : remaining) {
        auto candidate = without_variable(system, variable, kept_);
        if (candidate && (!best || candidate->guards.size() < best->guards.size())) best = std::move(candidate);
      }
      if (!best) {
        enumerate(system, std::ranges::min(remaining, {}, [&](int variable) { return system.box[variable].size(); }));
        return;
      }
      system = std::move(*best);
    }
  }

  Projection result;

 private:
  std::vector<int> remaining_variables(const System& system) const {
    VariableMask used = 0;
    for (const Index& guard : system.guards) used |= guard.variables();
    std::vector<int> remaining;
    for (int variable = kept_; variable < length(system.box); ++variable) {
      if ((used & bit(variable)) != 0) remaining.push_back(variable);
    }
    return remaining;
  }

  void enumerate(const System& system, int variable) {
    for (Wide value = system.box[variable].low; value <= system.box[variable].high && result.exact; ++value) {
      result.exact = --cases_ >= 0;
      eliminate({with(system.box, variable, Range{narrow(value), narrow(value)}), system.guards});
    }
  }

  int kept_;
  int cases_ = case_limit;
};

}  // namespace

Projection project(System system, int kept) {
  Projector projector(kept);
  projector.eliminate(std::move(system));
  return std::move(projector.result);
}

}  // namespace solbound
