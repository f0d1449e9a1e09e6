#include "solbound/lower/definition.h"

#include <algorithm>
#include <map>
#include <set>

#include "solbound/ir/parse.h"
#include "solbound/ir/verify.h"
#include "solbound/lower/operators.h"
#include "solbound/support/text.h"

namespace solbound {
namespace {

class Splicer {
 public:
  explicit Splicer(const Invocation& call)
      : call_(call),
        out_(call.out),
        program_(bind_sizes(parse_program(call.word("text"), "the definition"))),
        storages_(program_.storages()),
        views_(program_.tensors.size()) {
    verify(program_);
    for (TensorId id = 0; id < length(views_); ++id) {
      if (!program_.tensors[id].is_external() || !call.is_tensor(operand(id))) continue;
      views_[id] = call.tensor(operand(id));
      if (views_[id].shape != program_.type(id).shape())
        fail("the definition of '{}' does not have the shape {}", program_.tensors[id].name,
             shape_text(views_[id].shape));
    }
  }

  Views run() {
    emit(0, length(program_.statements), 0);
    const std::vector<Result> results = program_.all_results();
    Views outputs;
    std::set<TensorId> delivered;
    for (const Int source : call_.integers("results")) {
      if (source >= length(results) || ~source >= length(views_)) fail("the definition has no result {}", source);
      if (source >= 0) {
        const Result& result = results[source];
        outputs.push_back(view(result.tensor).mapped(constants(result.extents), result.subscripts));
        continue;
      }
      // Operands in one storage share its newest version, which is delivered once.
      View updated = views_[~source];
      const auto newest = newest_.find(updated.tensor);
      if (newest != newest_.end()) updated.tensor = newest->second;
      outputs.push_back(newest != newest_.end() && delivered.insert(updated.tensor).second ? updated : View{});
    }
    return outputs;
  }

 private:
  static std::string operand(TensorId tensor) { return text("operand.{}", tensor); }

  /// Made on first use.
  const View& view(TensorId id) {
    View& found = views_[id];
    const Tensor& tensor = program_.tensors[id];
    if (found) return found;
    if (tensor.is_external())
      return found = out_.define({}, tensor.type->dtype, [&](const Indices&) { return call_.number(operand(id)); });
    if (tensor.updates == none) return found = out_.declare(tensor.type->shape(), tensor.type->dtype);
    View base = view(tensor.updates);
    TensorId& newest = newest_.try_emplace(view(storages_[id]).tensor, base.tensor).first->second;
    base.tensor = newest;
    found = out_.update(base);
    newest = found.tensor;
    return found;
  }

  Scalar placed_load(const Scalar& load, const Statement& statement) {
    if (load.op() != Op::Load) return load;
    const TensorId id = statement.tensors[load.slot()];
    if (program_.tensors[id].is_external() && !call_.is_tensor(operand(id))) return call_.number(operand(id));
    return element(view(id), load.operands());
  }

  void emit(const Statement& statement) {
    if (statement.call) {
      Views operands;
      for (const TensorId tensor : statement.tensors) operands.push_back(view(tensor));
      const int outputs = statement.outputs();
      if (!std::ranges::all_of(part(operands, 0, outputs), [&](const View& each) { return out_.is_whole(each); }))
        fail("a built-in of the definition writes a strided view; have it write a temp, and copy that");
      out_.call(statement.call->builtin, part(operands, 0, outputs), part(operands, outputs), statement.call->label);
      return;
    }
    const Nest& nest = *statement.nest;
    Axes axes;
    for (const Axis& axis : nest.axes) axes.add(axis.kind, axis.extent, axis.name);
    for (const Index& guard : nest.guards) axes.where(guard);
    const auto placed = [&](const Scalar& node) { return placed_load(node, statement); };
    const Scalar target = nest.target.rewrite(placed);
    const TensorId written = statement.tensors[0];
    if (program_.tensors[written].updates != none) {
      const TensorId storage = view(storages_[written]).tensor;
      const int loop = program_.outermost_loop(statement.loop);
      const auto [last, is_new] = in_loop_.try_emplace({storage, loop}, target.slot());
      if (newest_.at(storage) != target.slot() || (loop != none && last->second != target.slot()))
        fail("operands that share memory are updated by turns; have the definition finish one before the next");
    }
    out_.write(axes, target, nest.combine, nest.body.rewrite(placed));
  }

  /// The statements from `first` up to `last`, which are inside `depth` loops.
  void emit(int first, int last, int depth) {
    for (const StatementRun& run : program_.statement_runs(first, last, depth)) {
      if (run.loop == none) {
        emit(program_.statements[run.first]);
      } else {
        out_.loop(program_.loops[run.loop].extent, [&](const Index&) { emit(run.first, run.end, depth + 1); });
      }
    }
  }

  const Invocation& call_;
  Emitter& out_;
  Program program_;
  std::vector<TensorId> storages_;
  /// By tensor of the definition.
  Views views_;
  /// By the first version of a storage, its last so far.
  std::map<TensorId, TensorId> newest_;
  /// By storage and outermost loop, the version that is written there.
  std::map<std::pair<TensorId, int>, TensorId> in_loop_;
};

}  // namespace

Views splice_definition(const Invocation& call) { return Splicer(call).run(); }

}  // namespace solbound
