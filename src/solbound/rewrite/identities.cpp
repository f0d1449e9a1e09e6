#include <algorithm>
#include <bit>
#include <map>
#include <utility>

#include "solbound/einsum/fold.h"
#include "solbound/rewrite/rules.h"

namespace solbound {
namespace {

/// The part of `fold` that needs no sizes. As there, data is taken to be finite.
Scalar without_identity(const Scalar& node) {
  switch (node.op()) {
    case Op::Add:
      return node[0] + node[1];
    case Op::Sub:
      return node[0] - node[1];
    case Op::Mul:
      return node[0].is(0) || node[1].is(0) ? Scalar(0.0) : node[0] * node[1];
    case Op::Div:
      if (node[0].op() == Op::Mul && node[0][1] == node[1] && !node[1].has_loads() && axes_in(node[1]) == 0)
        return node[0][0];
      return node[0] / node[1];
    case Op::Neg:
      return node[0].op() == Op::Neg ? node[0][0] : -node[0];
    case Op::Pow:
      return node[1].is(1) ? node[0] : node;
    case Op::Min:
    case Op::Max:
      return node[0] == node[1] ? node[0] : node;
    case Op::Select:
      if (node[0].op() == Op::Constant) return node[node[0].is(0) ? 2 : 1];
      return node[1] == node[2] ? node[1] : node;
    default:
      return node;
  }
}

/// A term that a comparison of indices switches off is a point outside the domain.
void select_as_guard(Nest& nest) {
  const Scalar body = nest.body;
  if (nest.combine == Combine::Assign || nest.scan_axis() >= 0 || body.op() != Op::Select) return;
  const auto a = as_index(body[0].operands().size() == 2 ? body[0][0] : body);
  const auto b = as_index(body[0].operands().size() == 2 ? body[0][1] : body);
  if (!a || !b) return;
  const Op test = body[0].op();
  const Index guard = *b - *a - Int{test == Op::Lt};
  const double nothing = identity(nest.combine);
  if ((test == Op::Lt || test == Op::Le || test == Op::Eq) && body[2].is(nothing)) {
    nest.guards.push_back(guard);
    if (test == Op::Eq) nest.guards.push_back(-guard);
    nest.body = body[1];
  } else if ((test == Op::Lt || test == Op::Le) && body[1].is(nothing)) {
    nest.guards.push_back(-guard - 1);
    nest.body = body[2];
  }
}

/// The one value that an axis takes, if its extent or an equation leaves it only one.
std::optional<Index> only_value(const Nest& nest, int axis) {
  if (nest.axes[axis].extent == 1) return 0;
  if (!nest.axes[axis].reduces() || (nest.target.variables() & bit(axis)) != 0) return std::nullopt;
  for (const Index& guard : nest.guards) {
    Index value = Index::variable(axis) - guard;
    if ((value.variables() & bit(axis)) == 0 && std::ranges::count(nest.guards, -guard) > 0) return value;
  }
  return std::nullopt;
}

void drop_axis(Nest& nest, int axis) {
  const Axis own = nest.axes[axis];
  if (!own.reduces() && own.kind != AxisKind::Parallel) return;
  if (const auto value = only_value(nest, axis)) {
    nest.guards = join(std::move(nest.guards), {*value, own.extent - 1 - *value});
    const Indices values = with(variables_from(0, length(nest.axes)), axis, *value);
    nest = nest.map_indices([&](const Index& index) { return index.substitute(values); });
  } else {
    const VariableMask used = nest.body.variables() | nest.target.variables() | axes_in(nest.guards);
    if (!own.reduces() || (used & bit(axis)) != 0) return;
    const Scalar count = own.extent.is_constant() ? real(own.extent.constant()) : Scalar(own.extent);
    nest.guards.push_back(own.extent - 1);
    if (nest.combine == Combine::Product) nest.body = call(Op::Pow, nest.body, count);
    if (nest.combine == Combine::Sum)
      nest.body = nest.body.op() == Op::Div && nest.body[1] == count ? nest.body[0] : nest.body * count;
  }
  nest = with_axes(nest, variables_in(all_axes(nest) & ~bit(axis)));
}

std::vector<Scalar> chain(const Scalar& value, Op op) {
  return value.op() == op ? join(chain(value[0], op), chain(value[1], op)) : std::vector{value};
}

/// How many operations on data there are for each number of axes, the most axes first.
std::vector<int> operations_by_rank(const Scalar& value) {
  std::vector<int> counts(max_axes + 1);
  for (const Scalar& node : value.nodes()) {
    if (is_operation(node.op()) && node.has_loads()) ++counts[max_axes - std::popcount(axes_in(node))];
  }
  return counts;
}

Scalar regrouped(const Scalar& node) {
  if (node.op() != Op::Mul && node.op() != Op::Add) return node;
  std::map<std::pair<int, VariableMask>, Scalar> groups;
  for (const Scalar& each : chain(node, node.op())) {
    const auto [group, is_new] = groups.try_emplace({std::popcount(axes_in(each)), axes_in(each)}, each);
    if (!is_new) group->second = call(node.op(), group->second, each);
  }
  std::optional<Scalar> all;
  for (const auto& [axes, group] : groups) all = all ? call(node.op(), *all, group) : group;
  return all && operations_by_rank(*all) < operations_by_rank(node) ? *all : node;
}

}  // namespace

bool drop_identities(Draft& draft, int position) {
  DraftLine& line = draft.lines[position];
  Nest& nest = line.nest;
  const Nest before = nest;
  nest.body = nest.body.rewrite(without_identity);
  if (nest.target.is_direct()) {
    select_as_guard(nest);
    for (int axis = length(nest.axes) - 1; axis >= 0; --axis) drop_axis(nest, axis);
  }
  std::erase_if(nest.guards, [&](const Index& guard) { return always_holds(nest, guard); });
  for (Axis& axis : nest.axes) {
    if (axis.kind == AxisKind::Contract && nest.body.op() != Op::Mul) axis.kind = AxisKind::Reduce;
  }
  if (nest.combine != Combine::Assign && nest.reduction_axes() == 0 && nest.scan_axis() < 0) {
    // What is left unwritten must stay the identity of the combination.
    if (nest.combine == Combine::Sum ? draft.owns_target(line) : nest.guards.empty() && draft.covers_target(line))
      nest.combine = Combine::Assign;
  }
  return nest != before;
}

bool regroup_chains(Draft& draft, int position) {
  Nest& nest = draft.lines[position].nest;
  // The order of a summed product says which factors are the operands of a contraction.
  if (nest.combine == Combine::Sum) return false;
  const Scalar body = nest.body.rewrite(regrouped);
  if (operations_by_rank(body) >= operations_by_rank(nest.body)) return false;
  nest.body = body;
  return true;
}

}  // namespace solbound
