#include "solbound/affine/system.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <optional>

#include "solbound/affine/effort.h"
#include "solbound/support/interrupt.h"

namespace solbound {
namespace {

constexpr int tightening_rounds = 6;

Int term_count(const Index& index) {
  Int count = 0;
  for (const Index::Term& term : index.terms()) count += term.atom ? 4 + term_count(term.atom->left) : 1;
  return count;
}

Index reduce_guard(Index guard) {
  Int factor = 0;
  for (const Index::Term& term : guard.terms()) factor = std::gcd(factor, term.coefficient);
  if (factor > 1) return reduce_guard(guard / factor);
  // f + x / c >= 0 exactly when c * f + x >= 0, and likewise for f - x / c.
  for (const Index::Term& term : guard.terms()) {
    if (!term.atom || term.atom->kind != Atom::Kind::Quotient || std::abs(term.coefficient) != 1) continue;
    const Index& divisor = term.atom->right;
    const Index scaled = (guard - Index(term)) * divisor;
    return reduce_guard(term.coefficient == 1 ? scaled + term.atom->left : scaled + divisor - 1 - term.atom->left);
  }
  // x - c * (x / c) is x % c, whose range is known. Apart, the two terms would seem free to take any values.
  for (const Index::Term& term : guard.terms()) {
    if (!term.atom || term.atom->kind != Atom::Kind::Quotient) continue;
    const Index& dividend = term.atom->left;
    const Int divisor = term.atom->right.constant();
    if (term.coefficient % divisor != 0) continue;
    const Index joined = guard - Index(term) + (dividend - dividend % divisor) * (term.coefficient / divisor);
    if (term_count(joined) < term_count(guard)) return reduce_guard(joined);
  }
  return guard;
}

/// `slack` is the guard's greatest value, so no term can fall further than that below its own greatest.
bool tighten(Box& box, const Index& guard, Int slack) {
  bool changed = false;
  for (const Index::Term& term : guard.terms()) {
    if (term.atom) continue;
    Range& range = box[term.variable];
    const Int reach = slack / std::abs(term.coefficient);
    if (reach >= range.size() - 1) continue;
    range = term.coefficient > 0 ? Range{range.high - reach, range.high} : Range{range.low, range.low + reach};
    changed = true;
  }
  return changed;
}

bool same_terms(const Index& a, const Index& b, Int sign) {
  return std::ranges::equal(a.terms(), b.terms(), [&](const Index::Term& left, const Index::Term& right) {
    return left.coefficient == Wide{right.coefficient} * sign && left.variable == right.variable &&
           (left.atom == right.atom || Index({1, -1, left.atom}) == Index({1, -1, right.atom}));
  });
}

Index with_quotient(const Index& index, const Atom& division, const Index& quotient) {
  Index sum = index.constant();
  for (const Index::Term& term : index.terms()) {
    if (!term.atom) {
      sum = sum + Index(term);
    } else if (term.atom->left == division.left && term.atom->right == division.right) {
      const bool is_quotient = term.atom->kind == Atom::Kind::Quotient;
      sum = sum + (is_quotient ? quotient : division.left - quotient * division.right) * term.coefficient;
    } else {
      const Index left = with_quotient(term.atom->left, division, quotient);
      sum = sum + combine(term.atom->kind, left, term.atom->right) * term.coefficient;
    }
  }
  return sum;
}

}  // namespace

std::optional<Index::Term> innermost_division(const Index& index, VariableMask involving) {
  for (const Index::Term& term : index.terms()) {
    if (!term.atom || (variables(term) & involving) == 0) continue;
    const auto inner = innermost_division(term.atom->left, involving);
    return inner ? inner : term;
  }
  return std::nullopt;
}

bool System::normalise() {
  check_interrupt();
  if (std::ranges::any_of(box, &Range::empty)) return false;
  bool changed = !guards.empty();
  for (int round = 0; changed; ++round) {
    changed = false;
    std::size_t kept = 0;
    for (Index& written : guards) {
      spend_steps(1 + term_count(written));
      const auto is_settled = [&](const Index::Term& term) { return !term.atom && box[term.variable].size() != 1; };
      Index guard =
          reduce_guard(std::ranges::all_of(written.terms(), is_settled) ? std::move(written) : simplify(written, box));
      const Range range = range_of(guard, box);
      if (range.high < 0) return false;
      if (range.low >= 0) continue;
      const bool is_bound = guard.terms().size() == 1 && !guard.terms()[0].atom;
      if (round < tightening_rounds || is_bound) changed |= tighten(box, guard, range.high);
      if (!is_bound) guards[kept++] = std::move(guard);
    }
    guards.resize(kept);
  }
  spend_steps(1 + (std::ssize(guards) * std::ssize(guards) / 32));
  // Guards that differ only in their constant sort together, the strongest first.
  std::ranges::sort(guards);
  const auto are_alike = [](const Index& a, const Index& b) { return same_terms(a, b, 1); };
  guards.erase(std::unique(guards.begin(), guards.end(), are_alike), guards.end());
  for (std::size_t a = 0; a < guards.size(); ++a) {
    for (std::size_t b = 0; b < a; ++b) {
      if (Wide{guards[a].constant()} + guards[b].constant() < 0 && same_terms(guards[a], guards[b], -1)) return false;
    }
  }
  return true;
}

int System::add_variable(Range range) {
  if (box.size() >= 63) throw InputError("a loop nest has too many axes and divisions to be analysed");
  box.push_back(range);
  return length(box) - 1;
}

void System::replace(int variable, const Index& value) {
  for (Index& guard : guards) {
    if ((guard.variables() & bit(variable)) == 0) continue;
    guard = guard.substitute([&](int number) { return number == variable ? value : Index::variable(number); });
  }
  guards.push_back(value - box[variable].low);
  guards.push_back(box[variable].high - value);
  box[variable] = {0, 0};
}

void System::lift_divisions(int first) {
  for (std::size_t k = 0; k < guards.size(); ++k) {
    while (const auto term = innermost_division(guards[k], ~(bit(first) - 1))) {
      const Atom& division = *term->atom;
      const Index quotient = Index::variable(add_variable(range_of(division.left / division.right, box)));
      for (Index& guard : guards) guard = with_quotient(guard, division, quotient);
      const Index remainder = division.left - quotient * division.right;
      guards.push_back(remainder);
      guards.push_back(division.right - 1 - remainder);
    }
  }
}

bool System::solve_equation(int first) {
  std::optional<Index> equation;
  Index::Term pivot{0, -1, nullptr};
  for (const Index& guard : guards) {
    if (!std::ranges::binary_search(guards, -guard)) continue;
    for (const Index::Term& term : guard.terms()) {
      if (term.variable < first || term.coefficient < 0 || (equation && term.coefficient >= pivot.coefficient))
        continue;
      equation = guard;
      pivot = term;
    }
  }
  if (!equation) return false;
  const Index rest = Index(pivot) - *equation;
  const Index others = rest.filter([&](const Index::Term& term) { return term.variable >= first; });
  if (pivot.coefficient == 1 || others.is_constant()) {
    replace(pivot.variable, rest / pivot.coefficient);
    guards.push_back(-(rest % pivot.coefficient));
    return true;
  }
  // A step of Euclid's algorithm: shear the pivot so that the other coefficients become remainders.
  Index shear;
  for (const Index::Term& term : others.terms()) {
    shear = shear + Index::variable(term.variable) * floor_div(term.coefficient, pivot.coefficient);
  }
  const Range range = range_of(Index::variable(pivot.variable) - shear, box);
  replace(pivot.variable, Index::variable(pivot.variable) + shear);
  box[pivot.variable] = range;
  return true;
}

std::vector<VariableMask> System::groups(std::vector<VariableMask> links) const {
  for (const Index& guard : guards) links.push_back(guard.variables());
  std::vector<VariableMask> found;
  for (VariableMask link : links) {
    if (link == 0) continue;
    for (const VariableMask group : found) link |= (group & link) != 0 ? group : 0;
    std::erase_if(found, [&](VariableMask group) { return (group & link) != 0; });
    found.push_back(link);
  }
  return found;
}

System System::restricted_to(VariableMask group) const {
  System restricted{box, {}};
  for (int variable = 0; variable < length(box); ++variable) {
    if ((group & bit(variable)) == 0) restricted.box[variable] = {0, 0};
  }
  for (const Index& guard : guards) {
    if ((guard.variables() & group) != 0) restricted.guards.push_back(guard);
  }
  return restricted;
}

}  // namespace solbound
