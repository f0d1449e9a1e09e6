#include "solbound/rewrite/draft.h"

#include <algorithm>
#include <utility>

#include "solbound/einsum/product.h"
#include "solbound/ir/builder.h"

namespace solbound {
namespace {

/// Keeps the items that are used, and returns the new position of each.
template <class Item>
std::vector<int> compact(std::vector<Item>& items, const std::vector<bool>& is_used) {
  std::vector<int> positions(items.size(), none);
  int kept = 0;
  for (int k = 0; k < length(items); ++k) {
    if (!is_used[k]) continue;
    if (kept != k) items[kept] = std::move(items[k]);
    positions[k] = kept++;
  }
  items.resize(kept);
  return positions;
}

int moved_to(const std::vector<int>& positions, int old) { return old == none ? none : positions[old]; }

}  // namespace

std::vector<TensorId> DraftLine::written() const {
  return is_nest() ? std::vector{target()} : part(place.tensors, 0, place.call->outputs);
}

std::vector<TensorId> DraftLine::read() const {
  if (!is_nest()) return part(place.tensors, place.call->outputs);
  std::vector<TensorId> tensors;
  for (const Scalar& load : nest.loads()) tensors.push_back(load.slot());
  return tensors;
}

Draft::Draft(Program original) : program(std::move(original)) {
  for (const Statement& each : std::exchange(program.statements, {}))
    lines.push_back({each, each.nest ? editable_nest(each) : Nest{}});
}

Program Draft::finish() const {
  Program made = program;
  for (const DraftLine& line : lines)
    made.statements.push_back(line.is_nest() ? with_nest(line.place, line.nest) : line.place);
  return without_unused(std::move(made));
}

Nest editable_nest(const Statement& statement) {
  return with_tensors(*statement.nest, [&](int slot) { return statement.tensors[slot]; });
}

Statement with_nest(Statement place, const Nest& nest) {
  ProgramBuilder builder;
  builder.begin_kernel("");
  Axes axes;
  for (const Axis& axis : nest.axes) axes.add(axis.kind, axis.extent, axis.name);
  for (const Index& guard : nest.guards) axes.where(guard);
  builder.add(axes, nest.target, nest.combine, nest.body);
  Statement numbered = std::move(builder.finish().statements[0]);
  place.nest = std::move(numbered.nest);
  place.tensors = std::move(numbered.tensors);
  return place;
}

Program without_unused(Program program) {
  std::vector<bool> has_tensor(program.tensors.size());
  std::vector<bool> has_loop(program.loops.size());
  for (const Statement& statement : program.statements) {
    for (const TensorId tensor : statement.tensors) has_tensor[tensor] = true;
    for (const int loop : program.loop_path(statement.loop)) has_loop[loop] = true;
  }
  for (TensorId id = 0; id < length(program.tensors); ++id) {
    if (program.tensors[id].role != Role::Temp) has_tensor[id] = true;
  }
  const std::vector<int> tensors = compact(program.tensors, has_tensor);
  const std::vector<int> loops = compact(program.loops, has_loop);
  // Kernels are numbered in the order in which they run.
  const std::vector<Kernel> kernels = std::exchange(program.kernels, {});
  program.kernels.reserve(kernels.size());
  int last_kernel = none;
  for (Statement& statement : program.statements) {
    if (std::exchange(last_kernel, statement.kernel) != statement.kernel)
      program.kernels.push_back(kernels[statement.kernel]);
    statement.kernel = length(program.kernels) - 1;
    statement.loop = moved_to(loops, statement.loop);
    for (TensorId& tensor : statement.tensors) tensor = tensors[tensor];
  }
  for (Tensor& tensor : program.tensors) tensor.updates = moved_to(tensors, tensor.updates);
  for (Kernel& kernel : program.kernels) kernel.loop = moved_to(loops, kernel.loop);
  for (Loop& loop : program.loops) loop.parent = moved_to(loops, loop.parent);
  for (Result& result : program.results) result.tensor = tensors[result.tensor];
  return program;
}

bool Draft::is_updated(TensorId tensor) const {
  return std::ranges::count(program.tensors, tensor, &Tensor::updates) > 0;
}

bool Draft::is_read(TensorId tensor) const {
  return std::ranges::any_of(lines, [&](const DraftLine& line) { return std::ranges::count(line.read(), tensor) > 0; });
}

bool Draft::owns_target(const DraftLine& line) const {
  if (!line.is_nest() || !line.nest.target.is_direct() || program.tensors[line.target()].updates != none) return false;
  VariableMask plain = 0;
  for (const Index& index : line.nest.target.direct_subscripts()) {
    if ((index - index.constant()).as_variable() >= 0) plain |= index.variables();
  }
  const auto writes = [&](const DraftLine& other) { return other.is_nest() && other.target() == line.target(); };
  return (line.nest.axes_of(AxisKind::Sequential) & ~plain) == 0 && std::ranges::count_if(lines, writes) == 1;
}

bool Draft::covers_target(const DraftLine& line) const {
  if (!owns_target(line)) return false;
  const Indices subscripts = line.nest.target.direct_subscripts();
  const Indices& extents = program.type(line.target()).extents;
  VariableMask left = all_axes(line.nest) & ~line.nest.reduction_axes();
  for (int k = 0; k < length(subscripts); ++k) {
    if (subscripts[k] == 0 && extents[k] == 1) continue;
    const int axis = subscripts[k].as_variable();
    if (axis < 0 || (left & bit(axis)) == 0 || line.nest.axes[axis].extent != extents[k]) return false;
    left &= ~bit(axis);
  }
  return left == 0;
}

bool Draft::defines_target(const DraftLine& line) const {
  return line.is_nest() && line.nest.combine == Combine::Assign && line.nest.guards.empty() && covers_target(line);
}

bool Draft::needs_no_guard(const Nest& nest, const Scalar& value) const {
  return std::ranges::all_of(value.loads(), [&](const Scalar& load) {
    if (!load.is_direct()) return false;
    const Indices& extents = program.type(load.slot()).extents;
    for (int k = 0; k < length(extents); ++k) {
      if (!always_holds(nest, load[k].index()) || !always_holds(nest, extents[k] - 1 - load[k].index())) return false;
    }
    return true;
  });
}

std::optional<DType> Draft::intermediate_type(const DraftLine& line) const {
  const DType type = dtype(line.target());
  if (!is_float(type)) return std::nullopt;
  // An operand that a contraction computes has the type of its target.
  const auto is_computed = [&](const Scalar& factor) {
    return is_operation(factor.op()) && factor.has_loads() && (factor.variables() & line.nest.reduction_axes()) != 0;
  };
  if (type < DType::F32 && contracted_factors(line.nest) && std::ranges::any_of(factors(line.nest.body), is_computed))
    return std::nullopt;
  const auto is_double = [&](TensorId tensor) { return dtype(tensor) == DType::F64; };
  return type == DType::F64 || std::ranges::any_of(line.read(), is_double) ? DType::F64 : DType::F32;
}

Scalar Draft::add_temporary(const Nest& nest, VariableMask axes, DType type) {
  TensorType made{type, {}, std::nullopt};
  for (const Index& axis : variables_in(axes)) made.extents.push_back(nest.axes[axis.as_variable()].extent);
  program.tensors.push_back({std::make_shared<const TensorType>(std::move(made))});
  return Scalar::load(length(program.tensors) - 1, variables_in(axes));
}

bool Draft::rewrite_reads(const std::function<Scalar(const Scalar&)>& change) {
  bool differs = false;
  for (DraftLine& line : lines) {
    if (!line.is_nest()) continue;
    std::vector<Scalar> subscripts;
    for (const Scalar& subscript : line.nest.target.operands()) subscripts.push_back(subscript.rewrite(change));
    const Scalar target = Scalar::load(line.target(), std::move(subscripts));
    const Scalar body = line.nest.body.rewrite(change);
    differs |= target != line.nest.target || body != line.nest.body;
    line.nest.target = target;
    line.nest.body = body;
  }
  return differs;
}

VariableMask axes_in(const Indices& indices) {
  VariableMask mask = 0;
  for (const Index& index : indices) mask |= axes_in(index);
  return mask;
}

Nest with_tensors(Nest nest, const std::function<TensorId(int)>& tensor_of) {
  const auto renumber = [&](const Scalar& node) {
    return node.op() == Op::Load ? Scalar::load(tensor_of(node.slot()), node.operands()) : node;
  };
  nest.target = nest.target.rewrite(renumber);
  nest.body = nest.body.rewrite(renumber);
  return nest;
}

Nest with_axes(Nest nest, const Indices& axes) {
  bool stays = axes.size() == nest.axes.size();
  for (int k = 0; stays && k < length(axes); ++k) stays = axes[k].as_variable() == k;
  if (stays) return nest;
  Indices renumbered(nest.axes.size());
  Nest kept = nest;
  kept.axes.clear();
  for (const Index& axis : axes) {
    renumbered[axis.as_variable()] = Index::variable(length(kept.axes));
    kept.axes.push_back(nest.axes[axis.as_variable()]);
  }
  return kept.map_indices([&](const Index& index) { return index.substitute(renumbered); });
}

bool always_holds(const Nest& nest, const Index& guard) {
  // Each axis goes to the end at which the guard is least, from the innermost outward.
  Index least = guard;
  for (int axis = length(nest.axes) - 1; axis >= 0; --axis) {
    const Int slope = least.coefficient(axis);
    least = least - (Index::variable(axis) - (slope < 0 ? nest.axes[axis].extent - 1 : 0)) * slope;
  }
  Int at_size_one = least.constant();
  for (const Index::Term& term : least.terms()) {
    if (term.atom || term.coefficient < 0) return false;
    at_size_one = checked_add(at_size_one, term.coefficient);
  }
  return at_size_one >= 0;
}

}  // namespace solbound
