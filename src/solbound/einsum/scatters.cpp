#include "solbound/einsum/scatters.h"

#include <algorithm>
#include <set>

#include "solbound/einsum/sources.h"

namespace solbound {
namespace {

bool is_scatter(const Statement& statement) { return statement.nest && !statement.nest->target.is_direct(); }

/// Null if the scatter could reach every row. The indices are still read. After `with_fewest_rows`, a sum has one row.
std::shared_ptr<const Nest> into_first_rows(const Nest& nest, const TensorType& type) {
  const Shape shape = type.shape();
  Shape rows;
  VariableMask picking = 0;
  for (int axis = 0; axis < length(shape); ++axis) {
    if (nest.target[axis].op() == Op::IndexValue) continue;
    rows.push_back(shape[axis]);
    picking |= nest.target[axis].variables();
  }
  Indices subscripts = nest.target.direct_subscripts();
  for (const Index& subscript : subscripts) picking &= ~subscript.variables();
  const Box box = nest.box();
  Shape picks;
  for (const Index& axis : variables_in(picking)) picks.push_back(narrow(box[axis.as_variable()].size()));
  const bool is_one_row = type.routing == Routing{1, 1, 1} && nest.combine == Combine::Sum;
  if (volume(picks) == 0 || (is_one_row ? 1 : volume(picks)) >= volume(rows)) return nullptr;
  const Indices row = unflatten(is_one_row ? 0 : flatten(variables_in(picking), picks), rows);
  Nest placed = nest;
  for (int axis = 0, next = 0; axis < length(shape); ++axis) {
    if (nest.target[axis].op() == Op::IndexValue) continue;
    const Index position = simplify(row[next++], box);
    subscripts.insert(subscripts.begin() + axis, position);
    placed.body = select(equal(nest.target[axis], Scalar(position)), placed.body, identity(nest.combine));
  }
  placed.target = Scalar::load(0, subscripts);
  return std::make_shared<const Nest>(std::move(placed));
}

std::optional<Program> place_scatters(const Program& program, const std::function<bool(const Statement&)>& is_chosen) {
  std::optional<Program> placed;
  std::vector<Source> sources;
  // A tensor is blank if it holds constants, but for what scatters have put there.
  std::set<TensorId> scattered;
  for (int k = 0; k < length(program.statements); ++k) {
    const Statement& statement = program.statements[k];
    if (!is_scatter(statement) || !is_chosen(statement)) continue;
    if (sources.empty()) sources = find_sources(program);
    const TensorId target = statement.tensors[0];
    const TensorId base = program.tensors[target].updates;
    const bool is_blank = base == none || sources[base] == Source::Constants || scattered.contains(base);
    if (!is_blank || sources[target] == Source::Constants) continue;
    if (auto nest = into_first_rows(*statement.nest, program.type(target))) {
      (placed ? *placed : placed.emplace(program)).statements[k].nest = std::move(nest);
      scattered.insert(target);
    }
  }
  return placed;
}

}  // namespace

std::optional<Program> with_sparse_gradients(const Program& program) {
  if (std::ranges::none_of(program.statements, is_scatter)) return std::nullopt;
  std::vector<bool> is_updated(program.tensors.size());
  for (const Tensor& tensor : program.tensors) {
    if (tensor.updates != none) is_updated[tensor.updates] = true;
  }
  std::set<Shape> tables;
  std::set<Shape> updated_tables;
  for (const Statement& statement : program.statements) {
    const auto is_index = [&](TensorId tensor) { return !is_float(program.type(tensor).dtype); };
    if (!statement.nest || std::ranges::none_of(statement.tensors, is_index)) continue;
    for (const Scalar& load : statement.nest->body.loads()) {
      const TensorId table = statement.tensors[load.slot()];
      if (load.is_direct() || !program.tensors[table].is_external()) continue;
      tables.insert(program.type(table).shape());
      if (is_updated[table]) updated_tables.insert(program.type(table).shape());
    }
  }
  // A step that is written by hand has no phases.
  return place_scatters(program, [&](const Statement& statement) {
    const bool is_backward = program.kernels[statement.kernel].phase() == TrainingPhase::Backward;
    return (is_backward ? tables : updated_tables).contains(program.type(statement.tensors[0]).shape());
  });
}

std::optional<Program> with_sparse_scatters(const Program& program) {
  return place_scatters(program, [](const Statement&) { return true; });
}

}  // namespace solbound
