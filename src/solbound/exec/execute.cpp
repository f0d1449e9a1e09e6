#include "solbound/exec/execute.h"

#include <algorithm>
#include <utility>

#include "solbound/exec/run.h"
#include "solbound/ir/print.h"
#include "solbound/ir/verify.h"
#include "solbound/support/interrupt.h"
#include "solbound/support/text.h"

namespace solbound {
namespace {

constexpr Int max_elements = Int{1} << 31;

/// For each tensor, the last statement that uses it; one past the end for those that the program yields.
std::vector<int> last_uses(const Program& program) {
  std::vector<int> last(program.tensors.size(), none);
  std::vector<bool> started(program.tensors.size());
  for (int k = 0; k < length(program.statements); ++k) {
    for (const TensorId tensor : program.statements[k].tensors) {
      last[tensor] = k;
      if (!started[tensor] && program.tensors[tensor].updates != none) last[program.tensors[tensor].updates] = k;
      started[tensor] = true;
    }
  }
  const std::vector<TensorId> storages = program.storages();
  std::map<TensorId, TensorId> newest;
  for (TensorId id = 0; id < length(storages); ++id) {
    if (id != storages[id] && program.tensors[storages[id]].is_external()) newest[storages[id]] = id;
  }
  for (const auto& [storage, version] : newest) last[version] = length(program.statements);
  for (const Result& result : program.all_results()) last[result.tensor] = length(program.statements);
  return last;
}

class Machine {
 public:
  Machine(const Program& program, std::map<TensorId, Values> feeds)
      : program_(program), feeds_(std::move(feeds)), values_(program.tensors.size()), last_uses_(last_uses(program)) {}

  Execution run() {
    run_block(0, length(program_.statements), 0);
    Execution execution;
    for (const Result& result : program_.all_results()) execution.results.push_back(gather(result));
    const std::vector<TensorId> storages = program_.storages();
    for (TensorId id = 0; id < length(storages); ++id) {
      if (id != storages[id] && program_.tensors[storages[id]].is_external() && values_[id])
        execution.states[storages[id]] = std::move(contents(id));
    }
    return execution;
  }

 private:
  /// Runs the statements in [from, to), which are inside `depth` loops.
  void run_block(int from, int to, int depth) {
    for (const auto [loop, first, end] : program_.statement_runs(from, to, depth)) {
      if (loop == none) {
        run_statement(program_.statements[first]);
      } else {
        const Int extent = program_.loops[loop].extent.evaluate(iteration_);
        for (iteration_.push_back(0); iteration_.back() < extent; ++iteration_.back()) run_block(first, end, depth + 1);
        iteration_.pop_back();
      }
      if (depth == 0) settle(first, end);
    }
  }

  /// Rounds what was accumulated and frees what is no longer needed.
  void settle(int first, int last) {
    for (int k = first; k < last; ++k) {
      const Statement& statement = program_.statements[k];
      if (statement.nest && statement.nest->combine == Combine::Assign && statement.loop == none) continue;
      for (const TensorId target : part(statement.tensors, 0, statement.outputs())) {
        store_as(program_.type(target).dtype,
                 contents(target, statement.nest ? statement.nest->combine : Combine::Assign));
      }
    }
    for (int k = first; k < last; ++k) {
      for (const TensorId used : program_.statements[k].tensors) {
        for (const TensorId tensor : {used, program_.tensors[used].updates}) {
          if (tensor != none && last_uses_[tensor] < last) values_[tensor].reset();
        }
      }
    }
  }

  /// A tensor's values, made on first use.
  Values& contents(TensorId id, Combine combine = Combine::Assign) {
    std::optional<Values>& values = values_[id];
    if (values) return *values;
    const Tensor& tensor = program_.tensors[id];
    const Int elements = volume(tensor.type->shape());
    if (elements > max_elements)
      fail("'{}' has {} elements; the executor takes at most {}", name(id), elements, max_elements);
    if (const auto fed = feeds_.find(id); fed != feeds_.end()) {
      if (std::ssize(fed->second) != elements)
        fail("'{}' has {} elements, but {} are given", name(id), elements, fed->second.size());
      store_as(tensor.type->dtype, fed->second);
      return values.emplace(std::move(fed->second));
    }
    if (tensor.is_external()) fail("no values are given for '{}'", name(id));
    return values.emplace(tensor.updates == none ? Values(elements, identity(combine)) : contents(tensor.updates));
  }

  std::string name(TensorId tensor) const { return Printer(program_).name(tensor); }

  Buffer buffer(TensorId tensor, Combine combine = Combine::Assign) {
    return {contents(tensor, combine).data(), program_.type(tensor).shape(), program_.type(tensor).dtype};
  }

  void run_statement(const Statement& statement) {
    check_interrupt();
    std::vector<Buffer> buffers;
    buffers.reserve(statement.tensors.size());
    for (const TensorId tensor : statement.tensors)
      buffers.push_back(buffer(tensor, statement.nest && buffers.empty() ? statement.nest->combine : Combine::Assign));
    if (statement.call) {
      const auto is_fed = [&](TensorId output) { return feeds_.contains(output); };
      if (!std::ranges::all_of(part(statement.tensors, 0, statement.outputs()), is_fed))
        run_builtin(*statement.call, buffers);
      return;
    }
    const Nest& nest = *statement.nest;
    System domain{{}, nest.guards};
    for (int k = 0; k < length(nest.axes); ++k) {
      domain.box.push_back(k < length(iteration_) ? Range{iteration_[k], iteration_[k]}
                                                  : Range{0, nest.axes[k].extent.evaluate(iteration_) - 1});
    }
    if (domain.normalise() && !run_contraction(nest, domain, buffers)) run_pointwise(nest, domain, buffers);
  }

  Values gather(const Result& result) {
    const Shape shape = constants(result.extents);
    Values values(volume(shape));
    const Nest copy{
        {}, {}, Combine::Assign, Scalar::load(0, variables_from(0, length(shape))), Scalar::load(1, result.subscripts)};
    if (!values.empty())
      run_pointwise(copy, {box_of(shape), {}}, {{values.data(), shape, DType::F64}, buffer(result.tensor)});
    return values;
  }

  const Program& program_;
  std::map<TensorId, Values> feeds_;
  std::vector<std::optional<Values>> values_;
  std::vector<int> last_uses_;
  Shape iteration_;
};

}  // namespace

Execution execute(const Program& program, std::map<TensorId, Values> feeds) {
  const Program bound = bind_sizes(program);
  verify(bound);
  return Machine(bound, std::move(feeds)).run();
}

std::vector<TensorId> random_tensors(const Program& program) {
  std::vector<TensorId> drawn;
  for (const Statement& statement : program.statements) {
    if (statement.call && statement.call->builtin == Builtin::Random)
      drawn = join(std::move(drawn), part(statement.tensors, 0, statement.outputs()));
  }
  return drawn;
}

ExecutionCost execution_cost(const Program& program) {
  const Program bound = bind_sizes(program);
  const std::vector<int> last = last_uses(bound);
  std::vector<double> change(bound.statements.size() + 2);
  std::vector<bool> seen(bound.tensors.size());
  ExecutionCost cost;
  for (int k = 0; k < length(bound.statements); ++k) {
    const Statement& statement = bound.statements[k];
    for (const TensorId tensor : statement.tensors) {
      if (seen[tensor]) continue;
      seen[tensor] = true;
      const double bytes = sizeof(double) * static_cast<double>(volume(bound.type(tensor).shape()));
      change[bound.tensors[tensor].is_external() ? 0 : k] += bytes;
      change[last[tensor] + 1] -= bytes;
    }
    if (!statement.nest) continue;
    const bool is_product = statement.nest->axes_of(AxisKind::Contract) != 0;
    (is_product ? cost.products : cost.other_points) += static_cast<double>(volume(statement.nest->box()));
  }
  double live = 0;
  for (const double bytes : change) cost.peak_bytes = std::max(cost.peak_bytes, live += bytes);
  return cost;
}

double execution_effort(const Program& program) {
  // Setting a statement up takes about as long as this many points.
  constexpr double start = 2000;
  const Program bound = bind_sizes(program);
  double effort = 0;
  for (const Statement& statement : bound.statements) {
    for (const Shape& shape : bound.shapes(statement)) {
      const Int passes = statement.call && !shape.empty() ? std::ranges::max(shape) : 1;
      effort += static_cast<double>(volume(shape)) * static_cast<double>(passes);
    }
    if (!statement.nest) continue;
    const Nest& nest = *statement.nest;
    const Box box = nest.box();
    double steps = 1;
    double points = 1;
    for (int k = 0; k < length(box); ++k) {
      const double extent = std::max(1.0, static_cast<double>(box[k].size()));
      (nest.axes[k].kind == AxisKind::Sequential ? steps : points) *= extent;
    }
    effort += steps * (start + points) * (length(nest.body.nodes()) + length(nest.guards) + 1);
  }
  return effort;
}

}  // namespace solbound
