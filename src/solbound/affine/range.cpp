#include "solbound/affine/range.h"

#include <algorithm>
#include <numeric>

namespace solbound {
namespace {

Range factor_range(const Index::Term& term, const Box& box) {
  if (!term.atom) return box[term.variable];
  const Int divisor = term.atom->right.constant();
  if (term.atom->kind == Atom::Kind::Remainder) return {0, divisor - 1};
  const Range dividend = range_of(term.atom->left, box);
  return {floor_div(dividend.low, divisor), floor_div(dividend.high, divisor)};
}

Index simplify_division(Atom::Kind kind, const Index& dividend, Int divisor, const Box& box) {
  // Write the dividend as factor * high + low with 0 <= low < factor, for a factor of the divisor.
  std::vector<Int> factors{divisor};
  for (const Index::Term& term : dividend.terms()) factors.push_back(std::gcd(divisor, term.coefficient));
  std::ranges::sort(factors, std::greater());
  for (const Int factor : factors) {
    if (factor == 1) break;
    const Index multiple = dividend.filter([&](const Index::Term& term) { return term.coefficient % factor == 0; });
    const Range rest = range_of(dividend - multiple, box);
    const Int carry = floor_div(rest.low, factor);
    if (carry != floor_div(rest.high, factor)) continue;
    const Index high = multiple / factor + carry;
    const Index result = simplify_division(kind, high, divisor / factor, box);
    return kind == Atom::Kind::Quotient ? result : result * factor + dividend - high * factor;
  }
  return combine(kind, dividend, divisor);
}

// c * (x / c) + x % c is x.
Index rejoin_digits(Index index) {
  for (const Index::Term& term : index.terms()) {
    if (!term.atom || term.atom->kind != Atom::Kind::Remainder) continue;
    const Index& dividend = term.atom->left;
    const Index& divisor = term.atom->right;
    const Index joined = index - Index(term) + (dividend - dividend / divisor * divisor) * term.coefficient;
    const auto atoms = [](const Index& sum) { return std::ranges::count(sum.terms(), -1, &Index::Term::variable); };
    if (atoms(joined) < atoms(index)) return rejoin_digits(joined);
  }
  return index;
}

}  // namespace

Box box_of(const Shape& shape) {
  Box box;
  box.reserve(shape.size());
  for (const Int extent : shape) box.push_back({0, extent - 1});
  return box;
}

Wide volume(const Box& box) {
  Wide product = 1;
  for (const Range& range : box) product = checked_mul(product, range.size());
  return product;
}

Range range_of(const Index& index, const Box& box) {
  Range sum{index.constant(), index.constant()};
  for (const Index::Term& term : index.terms()) {
    const Range factor = factor_range(term, box);
    const bool rising = term.coefficient > 0;
    sum.low = checked_add(sum.low, checked_mul(term.coefficient, rising ? factor.low : factor.high));
    sum.high = checked_add(sum.high, checked_mul(term.coefficient, rising ? factor.high : factor.low));
  }
  return sum;
}

Index simplify(const Index& index, const Box& box) {
  const auto is_settled = [&](const Index::Term& term) { return !term.atom && box[term.variable].size() != 1; };
  if (std::ranges::all_of(index.terms(), is_settled)) return index;
  Index sum = index.filter(is_settled) + index.constant();
  for (const Index::Term& term : index.terms()) {
    if (is_settled(term)) continue;
    const Index factor =
        term.atom ? simplify_division(term.atom->kind, simplify(term.atom->left, box), term.atom->right.constant(), box)
                  : Index(box[term.variable].low);
    sum = sum + factor * term.coefficient;
  }
  return rejoin_digits(std::move(sum));
}

}  // namespace solbound
