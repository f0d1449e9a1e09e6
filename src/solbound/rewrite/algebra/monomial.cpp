#include "solbound/rewrite/algebra/monomial.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <tuple>
#include <utility>

#include "solbound/rewrite/draft.h"
#include "solbound/support/hash.h"

namespace solbound {
namespace {

constexpr int most_monomials = 16;

bool reads_any(const Scalar& value, const Definitions& definitions) {
  const auto reads = [&](const Scalar& operand) { return reads_any(operand, definitions); };
  if (value.op() == Op::Load && definitions.contains(value.slot())) return true;
  return value.has_loads() && std::ranges::any_of(value.operands(), reads);
}

/// Whether the operands of a sum become terms of their own. Inside a product it stays one factor, unless a definition
/// is to go into it.
bool is_split_sum(const Scalar& value, const Definitions& definitions, bool is_outermost) {
  return (value.op() == Op::Add || value.op() == Op::Sub) && (is_outermost || reads_any(value, definitions));
}

bool is_split_product(const Scalar& value) {
  return value.op() == Op::Mul || (value.op() == Op::Div && !value[0].is(1));
}

/// Tells monomials apart by the tensors of their factors alone. That takes no work on subscripts, and shows for most
/// long chains that they have too many.
class MonomialKinds {
 public:
  explicit MonomialKinds(const Definitions& definitions) : definitions_(definitions) {}

  /// For each kind, the sum of a hash of each tensor. It stops once there are too many.
  std::vector<std::size_t> of(const Scalar& value, bool is_outermost) {
    if (value.is(0)) return {};
    if (value.op() == Op::Neg) return of(value[0], is_outermost);
    if (value.is_direct() && definitions_.contains(value.slot())) return of_defined(value.slot());
    std::vector<std::size_t> kinds;
    const auto add = [&](std::size_t kind) {
      if (length(kinds) <= most_monomials && std::ranges::count(kinds, kind) == 0) kinds.push_back(kind);
    };
    if (is_split_sum(value, definitions_, is_outermost)) {
      kinds = of(value[0], is_outermost);
      if (length(kinds) <= most_monomials) std::ranges::for_each(of(value[1], is_outermost), add);
    } else if (is_split_product(value)) {
      const std::vector<std::size_t> right = value.op() == Op::Mul ? of(value[1], false) : std::vector{hash(value[1])};
      for (const std::size_t left : of(value[0], false)) {
        for (const std::size_t each : right) add(left + each);
      }
    } else {
      add(hash(value));
    }
    return kinds;
  }

 private:
  static std::size_t hash(const Scalar& factor) {
    std::size_t sum = factor.op() == Op::Load ? mix(1, factor.slot()) : 0;
    for (const Scalar& operand : factor.operands()) sum += operand.has_loads() ? hash(operand) : 0;
    return sum;
  }

  /// Of a tensor that is made in pieces, only one piece may be read.
  std::vector<std::size_t> of_defined(TensorId tensor) {
    const std::span<const Nest> writers = definitions_.at(tensor);
    if (writers.size() != 1 || (writers[0].combine == Combine::Assign && !writers[0].guards.empty())) return {0};
    if (const auto known = known_.find(tensor); known != known_.end()) return known->second;
    return known_[tensor] = of(writers[0].body, true);
  }

  const Definitions& definitions_;
  std::map<TensorId, std::vector<std::size_t>> known_;
};

/// Appends `term * value`.
void distribute(Monomial term, const Scalar& value, const Definitions& definitions, bool is_outermost,
                std::vector<Monomial>& sum) {
  const Op op = value.op();
  if (length(sum) > most_monomials) return;
  if (op == Op::Constant && std::isfinite(value.constant())) {
    term.coefficient *= value.constant();
    if (term.coefficient != 0) sum.push_back(std::move(term));
  } else if (op == Op::Neg) {
    term.coefficient = -term.coefficient;
    distribute(std::move(term), value[0], definitions, is_outermost, sum);
  } else if (is_split_sum(value, definitions, is_outermost)) {
    distribute(term, value[0], definitions, is_outermost, sum);
    if (op == Op::Sub) term.coefficient = -term.coefficient;
    distribute(std::move(term), value[1], definitions, is_outermost, sum);
  } else if (is_split_product(value)) {
    const bool is_number = value[1].op() == Op::Constant;
    const Scalar other = op == Op::Mul ? value[1] : is_number ? 1 / value[1].constant() : Scalar(1) / value[1];
    std::vector<Monomial> left;
    distribute(std::move(term), value[0], definitions, false, left);
    for (Monomial& each : left) distribute(std::move(each), other, definitions, false, sum);
  } else {
    term.factors.push_back(value);
    sum.push_back(std::move(term));
  }
}

/// Puts `value` for a variable, and keeps the points at which it is within the variable's extent.
void replace_variable(Monomial& term, int variable, const Index& value) {
  const auto replaced = [&](const Index& index) {
    if ((index.variables() & bit(variable)) == 0) return index;
    return index.substitute([&](int number) { return number == variable ? value : Index::variable(number); });
  };
  const auto replace_in = [&](Index& index) {
    if ((index.variables() & bit(variable)) != 0) index = replaced(index);
  };
  std::ranges::for_each(term.target, replace_in);
  std::ranges::for_each(term.guards, replace_in);
  for (Scalar& factor : term.factors) {
    if ((factor.variables() & bit(variable)) != 0) factor = factor.map_indices(replaced);
  }
  term.guards.push_back(value);
  term.guards.push_back(std::exchange(term.extents[variable], 1) - 1 - value);
}

/// A variable and a divisor of its extent that some index divides it by.
std::optional<std::pair<int, Int>> find_digit(const Index& index, const Shape& extents) {
  for (const Index::Term& term : index.terms()) {
    if (!term.atom) continue;
    if (const auto inner = find_digit(term.atom->left, extents)) return inner;
    const Int divisor = term.atom->right.constant();
    for (const Index::Term& part : term.atom->left.terms()) {
      if (part.atom || part.coefficient <= 0 || divisor % part.coefficient != 0) continue;
      const Int base = divisor / part.coefficient;
      const Int extent = extents[part.variable];
      if (base > 1 && base < extent && extent % base == 0) return std::pair(part.variable, base);
    }
  }
  return std::nullopt;
}

/// Undoes a reshape: a variable that is divided becomes two.
bool split_variable(Monomial& term) {
  std::optional<std::pair<int, Int>> digit;
  term.map_indices([&](const Index& index) {
    if (!digit) digit = find_digit(index, term.extents);
    return index;
  });
  if (!digit || length(term.extents) > 2 * max_axes) return false;
  const auto [variable, base] = *digit;
  const Index high = term.add_variable(term.extents[variable] / base);
  replace_variable(term, variable, high * base + term.add_variable(base));
  return true;
}

/// Undoes a slice: a guard on one variable becomes its range.
bool narrow_variable(Monomial& term) {
  for (const Index& guard : term.guards) {
    if (guard.terms().size() != 1 || guard.terms()[0].atom) continue;
    const int variable = guard.terms()[0].variable;
    const Int slope = guard.terms()[0].coefficient;
    const Int low = slope > 0 ? ceil_div(-guard.constant(), slope) : 0;
    const Int end = slope > 0 ? term.extents[variable] : floor_div(guard.constant(), -slope) + 1;
    replace_variable(term, variable, Index::variable(variable) + low);
    term.extents[variable] = end - low;
    return true;
  }
  return false;
}

/// Where two guards keep a summed variable near another, it becomes that one plus a short offset.
bool follow_band(Monomial& term) {
  for (const Index& guard : term.guards) {
    const auto opposite =
        std::ranges::find_if(term.guards, [&](const Index& other) { return (guard + other).is_constant(); });
    if (opposite == term.guards.end()) continue;
    for (const Index::Term& a : guard.terms()) {
      if (a.atom || a.coefficient < 0 || (axes_in(term.target) & bit(a.variable)) != 0) continue;
      for (const Index::Term& b : guard.terms()) {
        if (b.atom || b.coefficient != -a.coefficient || (axes_in(term.target) & bit(b.variable)) == 0) continue;
        const Range rest = range_of(guard - Index(a) - Index(b), box_of(term.extents));
        const Range offsets{ceil_div(-rest.high, a.coefficient),
                            floor_div((guard + *opposite).constant() - rest.low, a.coefficient)};
        if (offsets.empty() || 2 * offsets.size() > term.extents[a.variable]) continue;
        const Index value = Index::variable(b.variable) + term.add_variable(narrow(offsets.size())) + offsets.low;
        replace_variable(term, a.variable, value);
        return true;
      }
    }
  }
  return false;
}

/// Numbers the variables in the order of their first use. One that nothing uses multiplies the coefficient.
void renumber_variables(Monomial& term) {
  Indices numbers(term.extents.size());
  Shape extents;
  VariableMask seen = 0;
  term.map_indices([&](const Index& index) {
    for (VariableMask left = index.variables() & ~seen; left != 0; left &= left - 1) {
      numbers[std::countr_zero(left)] = Index::variable(length(extents));
      extents.push_back(term.extents[std::countr_zero(left)]);
    }
    seen |= index.variables();
    return index.substitute(numbers);
  });
  for (int k = 0; k < length(numbers); ++k) {
    if ((seen & bit(k)) == 0) term.coefficient *= static_cast<double>(term.extents[k]);
  }
  term.extents = std::move(extents);
}

/// False if the term has no points.
bool normalise_monomial(Monomial& term) {
  for (bool goes_on = true; goes_on; goes_on = narrow_variable(term) || split_variable(term) || follow_band(term)) {
    if (std::ranges::any_of(term.extents, [](Int extent) { return extent <= 0; })) return false;
    const Box box = box_of(term.extents);
    term.map_indices([&](const Index& index) { return simplify(index, box); });
    if (std::ranges::any_of(term.guards, [&](const Index& guard) { return range_of(guard, box).high < 0; }))
      return false;
    std::erase_if(term.guards, [&](const Index& guard) { return range_of(guard, box).low >= 0; });
    std::ranges::sort(term.guards);
    term.guards.erase(std::ranges::unique(term.guards).begin(), term.guards.end());
  }
  renumber_variables(term);
  return true;
}

/// Keeps the points at which two indices are equal. Variables from `first_inner` on are a definition's.
void equate(Monomial& term, const Index& written, const Index& read, int first_inner) {
  const Index difference = simplify(written - read, box_of(term.extents));
  const bool is_plain = written.terms().size() == 1;
  int best = -1;
  int best_rank = -1;
  for (const Index::Term& part : difference.terms()) {
    if (part.atom || std::abs(part.coefficient) != 1) continue;
    if (((difference - Index(part)).variables() & bit(part.variable)) != 0) continue;
    // The reader's variable gives way to a scatter, so that the operands keep their own subscripts.
    const int rank = (part.variable >= first_inner) == is_plain ? 1 : 0;
    if (rank > best_rank) std::tie(best, best_rank) = std::pair(part.variable, rank);
  }
  if (best >= 0) {
    replace_variable(term, best, Index::variable(best) - difference * difference.coefficient(best));
  } else {
    term.guards.push_back(difference);
    term.guards.push_back(-difference);
  }
}

/// Appends the term with one statement's part of a factor in place of that factor.
bool put_in(Monomial term, int position, const Nest& writer, const Definitions& definitions, const Program& program,
            std::vector<Monomial>& sum) {
  const int first = length(term.extents);
  if (first + length(writer.axes) > 2 * max_axes) return false;
  Indices inner;
  for (const Axis& axis : writer.axes) inner.push_back(term.add_variable(axis.extent.constant()));
  const Indices written = writer.target.direct_subscripts();
  const Shape shape = program.type(writer.target.slot()).shape();
  Indices guards = writer.guards;
  // The element that is read is in range already.
  for (int k = 0; k < length(shape); ++k) {
    std::erase(guards, written[k]);
    std::erase(guards, shape[k] - 1 - written[k]);
  }
  term.guards = join(std::move(term.guards), substitute(guards, inner));
  // As factors, the target and the body follow each substitution.
  term.factors.push_back(writer.target.substitute(inner));
  term.factors.push_back(writer.body.substitute(inner));
  for (int k = 0; k < length(shape); ++k) {
    const Index subscript = term.factors[term.factors.size() - 2][k].index();
    equate(term, subscript, term.factors[position][k].index(), first);
  }
  const Scalar body = term.factors.back();
  term.factors.resize(term.factors.size() - 2);
  term.factors.erase(term.factors.begin() + position);
  distribute(std::move(term), body, definitions, true, sum);
  return true;
}

}  // namespace

std::size_t Monomial::hash() const {
  std::size_t seed = mix(mix(target.size(), guards.size()), std::bit_cast<std::uint64_t>(coefficient));
  for (const Int extent : extents) seed = mix(seed, extent);
  for (const Index& guard : guards) seed = mix(seed, guard.hash());
  for (const Index& subscript : target) seed = mix(seed, subscript.hash());
  for (const Scalar& factor : factors) seed = mix(seed, factor.hash());
  return seed;
}

void Monomial::map_indices(const std::function<Index(const Index&)>& change) {
  for (Index& index : target) index = change(index);
  for (Scalar& factor : factors) factor = factor.map_indices(change);
  for (Index& guard : guards) guard = change(guard);
}

Index Monomial::add_variable(Int extent) {
  extents.push_back(extent);
  return Index::variable(length(extents) - 1);
}

VariableMask Monomial::factor_variables() const {
  VariableMask mask = 0;
  for (const Scalar& factor : factors) mask |= factor.variables();
  return mask;
}

std::optional<std::vector<Monomial>> multiplied_out(const Nest& nest, const Definitions& definitions,
                                                    const Program& program) {
  if (length(MonomialKinds(definitions).of(nest.body, true)) > most_monomials) return std::nullopt;
  Monomial whole{{}, nest.guards, nest.target.direct_subscripts(), 1, {}};
  for (const Axis& axis : nest.axes) whole.add_variable(axis.extent.constant());
  std::vector<Monomial> open;
  std::vector<Monomial> done;
  distribute(std::move(whole), nest.body, definitions, true, open);
  while (!open.empty()) {
    if (length(open) + length(done) > most_monomials) return std::nullopt;
    Monomial term = std::move(open.back());
    open.pop_back();
    if (!normalise_monomial(term)) continue;
    const auto defined = std::ranges::find_if(
        term.factors, [&](const Scalar& factor) { return factor.is_direct() && definitions.contains(factor.slot()); });
    if (defined != term.factors.end()) {
      const auto position = static_cast<int>(defined - term.factors.begin());
      for (const Nest& writer : definitions.at(defined->slot())) {
        if (!put_in(term, position, writer, definitions, program, open)) return std::nullopt;
      }
      continue;
    }
    const auto like = std::ranges::find_if(done, [&](const Monomial& other) {
      return std::tie(other.factors, other.extents, other.guards, other.target) ==
             std::tie(term.factors, term.extents, term.guards, term.target);
    });
    if (like == done.end()) {
      done.push_back(std::move(term));
    } else {
      like->coefficient += term.coefficient;
    }
  }
  return done;
}

}  // namespace solbound
