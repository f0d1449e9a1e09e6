#include <algorithm>
#include <bit>
#include <utility>

#include "solbound/einsum/fold.h"
#include "solbound/einsum/product.h"
#include "solbound/rewrite/rules.h"

namespace solbound {
namespace {

/// What a definition gives for a direct load of its target.
Scalar value_at(const Nest& definition, const Scalar& load) {
  Indices point(definition.axes.size());
  for (int k = 0; k < length(load.operands()); ++k) {
    if (const int axis = definition.target[k].index().as_variable(); axis >= 0) point[axis] = load[k].index();
  }
  return definition.body.substitute(point);
}

bool holds_every_value(DType wide, DType narrow) {
  return wide == narrow || (wide >= DType::F32 && narrow < wide && (is_float(narrow) || bits(narrow) <= 16));
}

/// A nest in a form that does not depend on the order of its axes or of commuting operands.
struct Canonical {
  Nest nest;
  /// The original axis of each of its axes.
  Indices axes;
};

Canonical canonical(Nest nest) {
  const auto outline = [](const Scalar& value) { return value.map_indices([](const Index&) { return 0; }).hash(); };
  nest.target = 0;
  nest.body = nest.body.rewrite([&](const Scalar& node) {
    return is_commutative(node.op()) && outline(node[1]) < outline(node[0]) ? call(node.op(), node[1], node[0]) : node;
  });
  Indices axes;
  const auto meet = [&](const Index& index) {
    axes = join(axes, variables_in(axes_in(index) & ~axes_in(axes)));
    return index;
  };
  nest.body.map_indices(meet);
  for (const Index& guard : nest.guards) meet(guard);
  for (Axis& axis : nest.axes) axis.kind = axis.reduces() ? AxisKind::Reduce : axis.kind;
  nest = with_axes(nest, axes);
  std::ranges::sort(nest.guards);
  return {std::move(nest), std::move(axes)};
}

/// `value`, which is over the axes of `from`, over those of `to`.
Scalar carried_over(const Scalar& value, const Canonical& from, const Canonical& to) {
  Indices point(max_axes);
  for (int k = 0; k < length(from.axes); ++k) point[from.axes[k].as_variable()] = to.axes[k];
  return value.substitute(point);
}

/// The nest that computes only `node` of a line's body, for each point of the node's own axes.
Nest computing(const Draft& draft, const Nest& nest, const Scalar& node) {
  Nest own{nest.axes, nest.guards, Combine::Assign, 0, node};
  for (Axis& axis : own.axes) axis.kind = AxisKind::Parallel;
  if ((axes_in(own.guards) & ~axes_in(node)) != 0 && draft.needs_no_guard(nest, node)) own.guards.clear();
  return own;
}

/// The operations of a line that could be kept in a temporary, the largest first.
std::vector<Scalar> shareable(const Draft& draft, const DraftLine& line) {
  if (!line.is_nest() || line.place.loop != none || !draft.intermediate_type(line)) return {};
  // The products of a contraction are never stored.
  std::vector<Scalar> found;
  for (const Scalar& value : contracted_factors(line.nest) ? factors(line.nest.body) : std::vector{line.nest.body})
    found = join(std::move(found), value.nodes());
  std::vector<Scalar> addresses;
  for (const Scalar& load : line.nest.body.loads()) {
    if (!load.is_direct()) addresses = join(std::move(addresses), load.nodes());
  }
  std::erase_if(found, [&](const Scalar& node) {
    return !is_operation(node.op()) || !node.has_loads() || std::popcount(axes_in(node)) > max_rank ||
           std::ranges::count(addresses, node) > 0 ||
           (axes_in(computing(draft, line.nest, node).guards) & ~axes_in(node)) != 0;
  });
  std::ranges::reverse(found);
  return found;
}

}  // namespace

bool forward_copy(Draft& draft, int position) {
  const DraftLine copy = draft.lines[position];
  const Scalar& body = copy.nest.body;
  const DType type = draft.dtype(copy.target());
  const bool is_exact = body.op() == Op::Constant ? stored_as(type, body.constant()) == body.constant()
                                                  : body.is_direct() && body.slot() != copy.target() &&
                                                        holds_every_value(type, draft.dtype(body.slot()));
  if (!is_exact || !draft.defines_target(copy)) return false;
  return draft.rewrite_reads([&](const Scalar& node) {
    return node.is_direct() && node.slot() == copy.target() ? value_at(copy.nest, node) : node;
  });
}

bool absorb_copy(Draft& draft, int position) {
  const DraftLine copy = draft.lines[position];
  if (!copy.nest.body.is_direct() || copy.nest.body.operands() != copy.nest.target.operands()) return false;
  const TensorId from = copy.nest.body.slot();
  const TensorId to = copy.target();
  const Tensor& source = draft.program.tensors[from];
  if (source.role != Role::Temp || source.updates != none || *source.type != draft.program.type(to) ||
      draft.is_updated(from) || draft.is_updated(to) || !draft.defines_target(copy) ||
      std::ranges::count(draft.program.results, from, &Result::tensor) > 0)
    return false;
  draft.lines.erase(draft.lines.begin() + position);
  const auto renamed = [&](const Scalar& node) {
    return node.op() == Op::Load && node.slot() == from ? Scalar::load(to, node.operands()) : node;
  };
  draft.rewrite_reads(renamed);
  for (DraftLine& line : draft.lines) {
    line.nest.target = renamed(line.nest.target);
    std::ranges::replace(line.place.tensors, from, to);
  }
  return true;
}

bool inline_summand(Draft& draft, int position) {
  const DraftLine product = draft.lines[position];
  const TensorId tensor = product.target();
  const Op op = product.nest.body.op();
  if ((op != Op::Mul && op != Op::Div) || draft.dtype(tensor) < DType::F32 || product.place.loop != none ||
      draft.program.tensors[tensor].role != Role::Temp || draft.is_updated(tensor) ||
      std::ranges::count(draft.program.results, tensor, &Result::tensor) > 0 || !draft.defines_target(product))
    return false;
  const auto reads = [&](const DraftLine& line) { return std::ranges::count(line.read(), tensor) > 0; };
  if (std::ranges::count_if(draft.lines, reads) != 1) return false;
  DraftLine& sum = *std::ranges::find_if(draft.lines, reads);
  const Scalar load = sum.nest.body;
  if (sum.nest.combine != Combine::Sum || sum.nest.reduction_axes() == 0 || !load.is_direct() || load.slot() != tensor)
    return false;
  // A window would compute each product more than once.
  const auto is_plain = [](const Index& index) { return index.as_variable() >= 0 || index.is_constant(); };
  if (!std::ranges::all_of(load.direct_subscripts(), is_plain)) return false;
  sum.nest.body = value_at(product.nest, load);
  return true;
}

bool share_statement(Draft& draft, int position) {
  DraftLine& line = draft.lines[position];
  const auto describe = [&](const DraftLine& each) -> std::optional<Canonical> {
    if (each.place.loop != none || !draft.covers_target(each)) return std::nullopt;
    Canonical form = canonical(each.nest);
    return form.axes.size() == each.nest.axes.size() ? std::optional(std::move(form)) : std::nullopt;
  };
  if (line.nest.combine == Combine::Assign && !is_operation(line.nest.body.op())) return false;
  const std::optional<Canonical> own = describe(line);
  for (int k = 0; own && k < position; ++k) {
    const DraftLine& earlier = draft.lines[k];
    if (!earlier.is_nest() || earlier.nest.body.op() != line.nest.body.op() ||
        draft.dtype(earlier.target()) != draft.dtype(line.target()))
      continue;
    const std::optional<Canonical> other = describe(earlier);
    if (!other || other->nest != own->nest) continue;
    Nest copy{line.nest.axes, {}, Combine::Assign, line.nest.target, carried_over(earlier.nest.target, *other, *own)};
    for (Axis& axis : copy.axes) axis.kind = AxisKind::Parallel;
    line.nest = with_axes(copy, variables_in(axes_in(copy.target)));
    return true;
  }
  return false;
}

bool share_expression(Draft& draft, int position) {
  DraftLine first = draft.lines[position];
  const std::vector<Scalar> candidates = shareable(draft, first);
  const DType type = draft.intermediate_type(first).value_or(DType::F32);
  for (int k = position + 1; k < length(draft.lines) && draft.lines[k].place.kernel == first.place.kernel; ++k) {
    if (candidates.empty() || !draft.lines[k].is_nest() || draft.intermediate_type(draft.lines[k]) != type) continue;
    Nest& later = draft.lines[k].nest;
    const std::vector<Scalar> others = shareable(draft, draft.lines[k]);
    for (const Scalar& node : candidates) {
      for (const Scalar& other : others) {
        if (node.op() != other.op() || node.depth() != other.depth()) continue;
        Nest shared = computing(draft, first.nest, node);
        const Canonical own = canonical(shared);
        const Canonical theirs = canonical(computing(draft, later, other));
        if (own.nest != theirs.nest) continue;
        shared.target = draft.add_temporary(shared, axes_in(node), type);
        later.body = replace(later.body, other, carried_over(shared.target, own, theirs));
        draft.lines[position].nest.body = replace(first.nest.body, node, shared.target);
        first.nest = with_axes(shared, variables_in(axes_in(node)));
        draft.lines.insert(draft.lines.begin() + position, std::move(first));
        return true;
      }
    }
  }
  return false;
}

}  // namespace solbound
