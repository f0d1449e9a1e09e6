#include "solbound/affine/index.h"

#include <numeric>
#include <utility>

#include "solbound/support/hash.h"

namespace solbound {
namespace {

// Variables come first, in order, then atoms.
std::strong_ordering compare_factors(const Index::Term& a, const Index::Term& b) {
  if (!a.atom || !b.atom) return static_cast<unsigned>(a.variable) <=> static_cast<unsigned>(b.variable);
  if (a.atom == b.atom) return std::strong_ordering::equal;
  if (a.atom->kind != b.atom->kind) return a.atom->kind <=> b.atom->kind;
  const auto order = a.atom->left <=> b.atom->left;
  return order != 0 ? order : a.atom->right <=> b.atom->right;
}

Index atom(Atom::Kind kind, const Index& left, const Index& right) {
  return Index(Index::Term{1, -1, std::make_shared<const Atom>(Atom{kind, left, right})});
}

bool is_by_constant(const Index::Term& term, Atom::Kind kind) {
  return term.atom && term.atom->kind == kind && term.atom->right.is_constant();
}

/// dividend = divisor * whole + factor * rest + leftover, with `factor` dividing the divisor and leftover < factor.
struct Division {
  Index whole;
  Index rest;
  Int factor;
  Int leftover;
};

Division divide(const Index& dividend, Int divisor) {
  if (divisor <= 0) throw InputError("an index is divided by a number that is not positive");
  Division parts{floor_div(dividend.constant(), divisor), 0, divisor, 0};
  for (const Index::Term& term : dividend.terms()) parts.factor = std::gcd(parts.factor, term.coefficient);
  for (Index::Term term : dividend.terms()) {
    const bool is_whole = term.coefficient % divisor == 0;
    term.coefficient /= is_whole ? divisor : parts.factor;
    Index& sum = is_whole ? parts.whole : parts.rest;
    sum = sum + Index(term);
  }
  const Int constant = floor_mod(dividend.constant(), divisor);
  parts.rest = parts.rest + constant / parts.factor;
  parts.leftover = constant % parts.factor;
  return parts;
}

}  // namespace

Index::Index(Term term) {
  if (term.coefficient != 0) terms_.push_back(std::move(term));
}

int Index::as_variable() const {
  return constant_ == 0 && terms_.size() == 1 && terms_[0].coefficient == 1 ? terms_[0].variable : -1;
}

Int Index::coefficient(int variable) const {
  for (const Term& term : terms_) {
    if (term.variable == variable) return term.coefficient;
  }
  return 0;
}

VariableMask variables(const Index::Term& term) {
  return term.atom ? term.atom->left.variables() | term.atom->right.variables() : bit(term.variable);
}

VariableMask Index::variables() const {
  VariableMask mask = 0;
  for (const Term& term : terms_) mask |= solbound::variables(term);
  return mask;
}

Index Index::filter(const std::function<bool(const Term&)>& keep) const {
  Index kept;
  for (const Term& term : terms_) {
    if (keep(term)) kept.terms_.push_back(term);
  }
  return kept;
}

Index Index::substitute(const std::function<Index(int)>& replacement) const {
  Index sum = constant_;
  for (const Term& term : terms_) {
    Index factor = term.atom ? combine(term.atom->kind, term.atom->left.substitute(replacement),
                                       term.atom->right.substitute(replacement))
                             : replacement(term.variable);
    for (Term& each : factor.terms_) each.coefficient = checked_mul(each.coefficient, term.coefficient);
    sum.constant_ = checked_add(sum.constant_, checked_mul(std::exchange(factor.constant_, 0), term.coefficient));
    if (sum.is_constant()) {
      sum.terms_ = std::move(factor.terms_);
    } else if (!factor.is_constant()) {
      sum = sum + factor;
    }
  }
  return sum;
}

Index Index::substitute(const Indices& values) const {
  if (const int number = as_variable(); number >= 0 && number < length(values)) return values[number];
  return substitute([&](int number) { return number < length(values) ? values[number] : variable(number); });
}

Int Index::evaluate(std::span<const Int> values) const {
  Int sum = constant_;
  for (const Term& term : terms_) {
    if (!term.atom) {
      sum += term.coefficient * values[term.variable];
      continue;
    }
    const Int left = term.atom->left.evaluate(values);
    const Int divisor = term.atom->right.constant();
    const bool is_quotient = term.atom->kind == Atom::Kind::Quotient;
    sum += term.coefficient * (is_quotient ? floor_div(left, divisor) : floor_mod(left, divisor));
  }
  return sum;
}

std::size_t Index::hash() const {
  std::size_t seed = mix(1, constant_);
  for (const Term& term : terms_) {
    seed = mix(mix(seed, term.coefficient), term.variable);
    if (term.atom)
      seed = mix(mix(mix(seed, static_cast<int>(term.atom->kind)), term.atom->left.hash()), term.atom->right.hash());
  }
  return seed;
}

Index operator+(const Index& a, const Index& b) {
  Index sum = checked_add(a.constant_, b.constant_);
  sum.terms_.reserve(a.terms_.size() + b.terms_.size());
  auto left = a.terms_.begin();
  auto right = b.terms_.begin();
  while (left != a.terms_.end() && right != b.terms_.end()) {
    const auto order = compare_factors(*left, *right);
    if (order != 0) {
      sum.terms_.push_back(order < 0 ? *left++ : *right++);
      continue;
    }
    Index::Term term = *left++;
    term.coefficient = checked_add(term.coefficient, (right++)->coefficient);
    if (term.coefficient != 0) sum.terms_.push_back(std::move(term));
  }
  sum.terms_.insert(sum.terms_.end(), left, a.terms_.end());
  sum.terms_.insert(sum.terms_.end(), right, b.terms_.end());
  return sum;
}

Index operator*(const Index& a, const Index& b) {
  if (!b.is_constant()) {
    if (a.is_constant()) return b * a;
    return a < b ? atom(Atom::Kind::Product, a, b) : atom(Atom::Kind::Product, b, a);
  }
  if (b.constant_ == 0) return 0;
  Index product = a;
  product.constant_ = checked_mul(a.constant_, b.constant_);
  for (Index::Term& term : product.terms_) term.coefficient = checked_mul(term.coefficient, b.constant_);
  return product;
}

std::strong_ordering operator<=>(const Index& a, const Index& b) {
  if (a.terms_.size() != b.terms_.size()) return a.terms_.size() <=> b.terms_.size();
  for (std::size_t k = 0; k < a.terms_.size(); ++k) {
    if (const auto order = compare_factors(a.terms_[k], b.terms_[k]); order != 0) return order;
    if (const auto order = a.terms_[k].coefficient <=> b.terms_[k].coefficient; order != 0) return order;
  }
  return a.constant_ <=> b.constant_;
}

Index operator/(const Index& a, const Index& b) {
  if (!b.is_constant()) return atom(Atom::Kind::Quotient, a, b);
  const Division parts = divide(a, b.constant());
  if (parts.rest.is_constant()) return parts.whole;
  const Int divisor = b.constant() / parts.factor;
  for (const Index::Term& term : parts.rest.terms()) {
    if (term.coefficient != 1 || !is_by_constant(term, Atom::Kind::Quotient)) continue;
    const Index& inner = term.atom->right;
    return parts.whole + (term.atom->left + (parts.rest - Index(term)) * inner) / (inner * divisor);
  }
  return parts.whole + atom(Atom::Kind::Quotient, parts.rest, divisor);
}

Index operator%(const Index& a, const Index& b) {
  if (!b.is_constant()) return atom(Atom::Kind::Remainder, a, b);
  const Division parts = divide(a, b.constant());
  if (parts.rest.is_constant()) return floor_mod(a.constant(), b.constant());
  const Int divisor = b.constant() / parts.factor;
  for (const Index::Term& term : parts.rest.terms()) {
    if (!is_by_constant(term, Atom::Kind::Remainder)) continue;
    if (Wide{term.coefficient} * term.atom->right.constant() % divisor != 0) continue;
    const Index unwrapped = parts.rest - Index(term) + term.atom->left * term.coefficient;
    return unwrapped % divisor * parts.factor + parts.leftover;
  }
  return atom(Atom::Kind::Remainder, parts.rest, divisor) * parts.factor + parts.leftover;
}

Index combine(Atom::Kind kind, const Index& left, const Index& right) {
  if (kind == Atom::Kind::Product) return left * right;
  return kind == Atom::Kind::Quotient ? left / right : left % right;
}

Indices variables_from(int first, int count) {
  Indices indices;
  indices.reserve(count);
  for (int k = 0; k < count; ++k) indices.push_back(Index::variable(first + k));
  return indices;
}

Indices substitute(const Indices& indices, const Indices& values) {
  Indices result;
  result.reserve(indices.size());
  for (const Index& index : indices) result.push_back(index.substitute(values));
  return result;
}

Index flatten(const Indices& point, const Shape& shape) {
  Index position;
  for (std::size_t k = 0; k < shape.size(); ++k) position = position * shape[k] + point[k];
  return position;
}

Indices unflatten(const Index& position, const Shape& shape) {
  Indices point(shape.size());
  if (volume(shape) == 0) return point;
  const Shape strides = dense_strides(shape);
  for (std::size_t k = 0; k < shape.size(); ++k)
    point[k] = k == 0 ? position / strides[k] : position / strides[k] % shape[k];
  return point;
}

}  // namespace solbound
