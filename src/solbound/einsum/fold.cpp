#include "solbound/einsum/fold.h"

#include <algorithm>
#include <cmath>

namespace solbound {
namespace {

// Small enough that index arithmetic cannot overflow.
constexpr double largest_index = 0x1p31;

bool is_constant(const Scalar& value) { return value.op() == Op::Constant; }
bool is_infinite(const Scalar& value) { return is_constant(value) && std::isinf(value.constant()); }

Scalar from_index(const Index& index, const Box& box) {
  const Index simple = simplify(index, box);
  return simple.is_constant() ? real(simple.constant()) : Scalar(simple);
}

bool is_small(const Index& index) {
  return std::ranges::all_of(index.terms(),
                             [](const Index::Term& term) { return std::abs(term.coefficient) < (1 << 24); });
}

std::optional<Index> index_arithmetic(const Scalar& node) {
  if (node.op() == Op::Floor && node[0].op() == Op::Div) {
    const auto dividend = as_index(node[0][0]);
    const auto divisor = as_index(node[0][1]);
    if (dividend && divisor && divisor->is_constant() && divisor->constant() > 0) return *dividend / *divisor;
  }
  auto a = as_index(node[0]);
  const auto b = as_index(node.operands().back());
  if (!a || !b) return std::nullopt;
  switch (node.op()) {
    case Op::Floor:
    case Op::Ceil:
    case Op::Trunc:
    case Op::Round:
      return a;
    case Op::Neg:
      return -*a;
    case Op::Add:
      return *a + *b;
    case Op::Sub:
      return *a - *b;
    case Op::Mul:
      return (a->is_constant() || b->is_constant()) && is_small(*a * *b) ? std::optional(*a * *b) : std::nullopt;
    case Op::Mod:
      return b->is_constant() && b->constant() > 0 ? std::optional(*a % *b) : std::nullopt;
    default:
      return std::nullopt;
  }
}

/// For an operation on one constant and one unknown.
Scalar absorb(const Scalar& node, bool constant_first) {
  const Scalar& known = node[constant_first ? 0 : 1];
  const Scalar& other = node[constant_first ? 1 : 0];
  const double value = known.constant();
  switch (node.op()) {
    case Op::Add:
      return is_infinite(known) ? known : node[0] + node[1];
    case Op::Sub:
      return is_infinite(known) ? Scalar(constant_first ? value : -value) : node[0] - node[1];
    case Op::Mul:
      return value == 0 ? Scalar(0.0) : node[0] * node[1];
    case Op::Div:
      return constant_first && value == 0 ? Scalar(0.0) : node[0] / node[1];
    case Op::And:
    case Op::BitAnd:
      return value == 0 ? Scalar(0.0) : node;
    case Op::Or:
      return value != 0 ? Scalar(1.0) : node;
    case Op::Max:
    case Op::Min:
      if (!is_infinite(known)) return node;
      return (value > 0) == (node.op() == Op::Max) ? known : other;
    default:
      return node;
  }
}

Scalar fold_node(const Scalar& node, const Box& box) {
  if (node.op() == Op::IndexValue) return from_index(node.index(), box);
  if (node.op() == Op::Constant) return node;
  if (node.op() == Op::Load) {
    std::vector<Scalar> subscripts = node.operands();
    for (Scalar& subscript : subscripts) {
      if (is_constant(subscript) && std::abs(subscript.constant()) < 0x1p53)
        subscript = Scalar(Index(static_cast<Int>(subscript.constant())));
    }
    return Scalar::load(node.slot(), std::move(subscripts));
  }
  if (node.op() == Op::Select) {
    if (is_constant(node[0])) return node[node[0].is(0) ? 2 : 1];
    return node[1] == node[2] ? node[1] : node;
  }
  if (std::ranges::all_of(node.operands(), is_constant))
    return apply(node.op(), node[0].constant(), node.operands().back().constant());
  if (const auto index = index_arithmetic(node)) return from_index(*index, box);
  const bool has_constant = info(node.op()).arity == 2 && (is_constant(node[0]) || is_constant(node[1]));
  return has_constant ? absorb(node, is_constant(node[0])) : node;
}

std::optional<Branch> as_branch(const Scalar& node) {
  if (!is_operation(node.op())) return std::nullopt;
  const auto a = as_index(node[0]);
  const auto b = as_index(node.operands().back());
  if (!a || !b) return std::nullopt;
  switch (node.op()) {
    case Op::Lt:
      return Branch{node, *b - *a - 1, 1, 0};
    case Op::Le:
      return Branch{node, *b - *a, 1, 0};
    case Op::Eq:
      return Branch{node, *b - *a, at_most(node[1], node[0]), 0};
    case Op::Ne:
      return Branch{node, *b - *a, less(node[0], node[1]), 1};
    case Op::Min:
      return Branch{node, *b - *a, node[0], node[1]};
    case Op::Max:
      return Branch{node, *b - *a, node[1], node[0]};
    case Op::Abs:
      return Branch{node, *a, node[0], Scalar(-*a)};
    default:
      return std::nullopt;
  }
}

}  // namespace

std::optional<Index> as_index(const Scalar& value) {
  if (value.op() == Op::IndexValue) return value.index();
  if (!is_constant(value) || !(std::abs(value.constant()) <= largest_index) ||
      value.constant() != std::floor(value.constant()))
    return std::nullopt;
  return Index(static_cast<Int>(value.constant()));
}

Scalar fold(const Scalar& value, const Box& box) {
  return value.rewrite([&](const Scalar& node) { return fold_node(node, box); });
}

std::optional<Branch> find_branch(const Scalar& value) {
  for (const Scalar& node : value.nodes()) {
    if (auto branch = as_branch(node)) return branch;
  }
  return std::nullopt;
}

Scalar replace(const Scalar& value, const Scalar& node, const Scalar& replacement) {
  return value.rewrite([&](const Scalar& each) { return each == node ? replacement : each; });
}

}  // namespace solbound
