#include "solbound/lower/loops.h"

#include <algorithm>

#include "solbound/lower/invocation.h"
#include "solbound/lower/operators.h"
#include "solbound/support/text.h"

namespace solbound {
namespace {

/// A statement of one step, at every step. `places` are by the tensors of its own program. A target with no axis for
/// the steps gets the values of the last one.
Statement at_every_step(const Statement& own, const Shape& steps, const std::vector<View>& places) {
  if (!own.nest || own.loop != none) fail("a built-in or a recurrent layer cannot be inside a loop");
  Axes axes;
  const Indices step = axes.add(AxisKind::Sequential, steps);
  Indices moved;
  for (const Axis& axis : own.nest->axes) moved.push_back(axes.add(axis.kind, axis.extent));
  if (length(axes.list()) > max_axes) fail("a statement in a loop has more than {} axes", max_axes);
  for (const Index& guard : own.nest->guards) axes.where(guard.substitute(moved));
  if (places[own.tensors[0]].rank() - length(own.nest->target.operands()) < length(steps))
    axes.where(step.back() - (steps.back() - 1));
  const Box box = Nest{axes.list()}.box();
  const auto placed = [&](const Scalar& value) {
    const Scalar loaded = value.substitute(moved).rewrite([&](const Scalar& node) {
      if (node.op() != Op::Load) return node;
      const View& place = places[own.tensors[node.slot()]];
      const int depth = place.rank() - length(node.operands());
      if (depth < 0 || depth > length(steps) || part(place.shape, 0, depth) != part(steps, 0, depth))
        fail("a storage is used outside the loop that it belongs to");
      return element(place, join(position(part(step, 0, depth)), node.operands()));
    });
    return loaded.map_indices([&](const Index& index) {
      return index.as_variable() >= 0 || volume(box) == 0 ? index : simplify(index, box);
    });
  };
  ProgramBuilder builder;
  builder.begin_kernel("");
  builder.add(axes, placed(own.nest->target), own.nest->combine, placed(own.nest->body));
  return builder.finish().statements[0];
}

}  // namespace

LoopPlacer::LoopPlacer(const OpGraph& graph, Program& program, std::vector<TensorId>& current)
    : graph_(graph), program_(program), current_(current) {
  program.loops = graph.loops;
  for (const OpGraph::Slice& slice : graph.slices) slices_[slice.storage] = &slice;
}

bool LoopPlacer::handles(const OpGraph::Node& node) const {
  return graph_.kernels[node.kernel].loop != none ||
         (!slices_.empty() && std::ranges::any_of(node.storages, [&](int each) { return slices_.contains(each); }));
}

Shape LoopPlacer::steps(int loop) const {
  Shape extents;
  for (const int each : program_.loop_path(loop)) extents.push_back(program_.loops[each].extent.constant());
  return extents;
}

TensorId LoopPlacer::add_tensor(DType dtype, const Shape& shape, int loop) {
  const Shape stacked = join(steps(loop), shape);
  if (length(stacked) > max_rank) fail("a tensor in a loop has more than {} axes", max_rank);
  program_.tensors.push_back({make_type(dtype, stacked)});
  return length(program_.tensors) - 1;
}

View LoopPlacer::whole_of(TensorId tensor) const {
  const TensorType& type = program_.type(tensor);
  return {tensor, type.dtype, type.shape(), variables_from(0, length(type.extents))};
}

View LoopPlacer::place(int storage) {
  const auto found = slices_.find(storage);
  if (found == slices_.end()) {
    if (current_[storage] == none) fail("a loop uses a storage before anything has written it");
    return whole_of(current_[storage]);
  }
  const OpGraph::Slice& slice = *found->second;
  const OpGraph::Layout& dense = graph_.layouts[graph_.storages[slice.whole]];
  const int around = graph_.loops[slice.loop].parent;
  if (slice.is_written && current_[slice.whole] == none)
    current_[slice.whole] = add_tensor(dense.dtype, dense.shape, around);
  const View outer = place(slice.whole);
  const View view = view_of(none, dense, graph_.layouts[slice.layout]);
  const Shape leading = steps(around);
  const int outer_steps = outer.rank() - length(dense.shape);
  if (outer_steps < 0 || outer_steps > length(leading)) fail("a storage is sliced outside the loop that it belongs to");
  const Indices inner = substitute(view.subscripts, variables_from(length(leading), view.rank()));
  return outer.mapped(join(leading, view.shape), join(variables_from(0, outer_steps), inner));
}

void LoopPlacer::append(const OpGraph::Node& node, const Program& step, const std::vector<TensorId>& after) {
  const int loop = graph_.kernels[node.kernel].loop;
  std::vector<View> places(step.tensors.size());
  for (int slot = 0; slot < length(after); ++slot) {
    if (after[slot] == slot || slices_.contains(node.storages[slot])) places[after[slot]] = place(node.storages[slot]);
  }
  for (TensorId own = length(after); own < length(places); ++own) {
    if (step.tensors[own].updates != none) fail("an update in place cannot be inside a loop");
    if (!places[own]) places[own] = whole_of(add_tensor(step.type(own).dtype, step.type(own).shape(), loop));
  }
  for (const Statement& own : step.statements) {
    Statement& statement = program_.statements.emplace_back(at_every_step(own, steps(loop), places));
    statement.kernel = length(program_.kernels) - 1;
    statement.loop = loop;
  }
  for (int slot = 0; slot < length(after); ++slot) current_[node.storages[slot]] = places[after[slot]].tensor;
}

}  // namespace solbound
