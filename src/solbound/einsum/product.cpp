#include "solbound/einsum/product.h"

#include <algorithm>
#include <bit>

namespace solbound {
namespace {

bool is_separable(const Index& index, VariableMask summed) {
  return std::ranges::all_of(index.terms(), [&](const Index::Term& term) {
    return (variables(term) & summed) == 0 || (variables(term) & ~summed) == 0;
  });
}

bool is_plain_product(const Nest& nest) {
  if (nest.body.op() != Op::Mul || !nest.target.is_direct()) return false;
  return std::ranges::all_of(nest.body.operands(), [&](const Scalar& factor) {
    const auto separable = [&](const Index& index) { return is_separable(index, nest.reduction_axes()); };
    return factor.is_direct() && std::ranges::all_of(factor.direct_subscripts(), separable);
  });
}

}  // namespace

std::vector<Scalar> factors(const Scalar& value) {
  if (value.op() == Op::Mul) return join(factors(value[0]), factors(value[1]));
  if (value.op() == Op::Div && value[1].op() == Op::Constant) return factors(value[0]);
  return {value};
}

std::optional<Factors> contracted_factors(const Nest& nest) {
  if (nest.combine != Combine::Sum || nest.scan_axis() >= 0) return std::nullopt;
  if (nest.axes_of(AxisKind::Contract) != 0 && nest.body.op() == Op::Mul) return Factors{nest.body[0], nest.body[1]};
  const VariableMask looped = nest.axes_of(AxisKind::Sequential) & ~nest.target.variables();
  const VariableMask summed = nest.reduction_axes() | looped;
  const VariableMask output = nest.target.variables();
  const std::vector<Scalar> all = factors(nest.body);
  for (std::size_t a = 0; a < all.size(); ++a) {
    for (std::size_t b = a + 1; b < all.size(); ++b) {
      if (!all[a].has_loads() || !all[b].has_loads()) continue;
      const VariableMask shared = all[a].variables() & all[b].variables();
      const VariableMask one_sided = all[a].variables() ^ all[b].variables();
      if ((shared & summed) != 0 && (one_sided & output) != 0) return Factors{all[a], all[b]};
    }
  }
  return std::nullopt;
}

ProductIdentity product_identity(const Nest& nest) {
  const VariableMask summed = nest.reduction_axes();
  if (!is_plain_product(nest)) return {nest, variables_in(nest.body.variables() | summed)};
  // Each subscript is a part that picks the operands of one sum plus a part that walks along them.
  ProductIdentity identity;
  Indices renumbered(nest.axes.size());
  for (const Index& axis : variables_in(summed)) {
    const Axis& reduction = nest.axes[axis.as_variable()];
    if (reduction.extent == 1) continue;
    renumbered[axis.as_variable()] = Index::variable(length(identity.key));
    identity.key.push_back(axis);
    identity.pattern.axes.push_back({AxisKind::Reduce, reduction.extent, ""});
  }
  identity.pattern.body = nest.body.map_indices([&](const Index& subscript) {
    const Index walk = subscript.filter([&](const Index::Term& term) { return (variables(term) & summed) != 0; });
    identity.key.push_back(subscript - walk);
    return walk.substitute(renumbered);
  });
  return identity;
}

Nest inline_definition(const Nest& nest, int slot, const Nest& definition, int first_slot) {
  const Scalar body = definition.body.rewrite([&](const Scalar& node) {
    return node.op() == Op::Load ? Scalar::load(node.slot() - 1 + first_slot, node.operands()) : node;
  });
  const Box box = nest.box();
  Nest inlined = nest;
  inlined.body = nest.body.rewrite([&](const Scalar& node) {
    if (!node.is_direct() || node.slot() != slot) return node;
    return body.map_indices(
        [&](const Index& index) { return simplify(index.substitute(node.direct_subscripts()), box); });
  });
  return inlined;
}

}  // namespace solbound
