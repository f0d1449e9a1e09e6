#include "solbound/rewrite/best_case/gates.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "solbound/einsum/product.h"
#include "solbound/einsum/sources.h"
#include "solbound/rewrite/best_case/mask_inputs.h"
#include "solbound/support/memo.h"

namespace solbound {
namespace {

bool is_threshold(const Nest& nest) {
  const auto is_infinite = [](const Scalar& side) { return side.op() == Op::Constant && std::isinf(side.constant()); };
  const bool orders = nest.body.op() == Op::Lt || nest.body.op() == Op::Le;
  return orders && nest.combine == Combine::Assign && std::ranges::none_of(nest.body.operands(), is_infinite);
}

/// By tensor, whether it depends on a random draw.
std::vector<bool> drawn_tensors(const Program& program) {
  std::vector<bool> is_drawn(program.tensors.size());
  for (const Statement& statement : program.statements) {
    if (statement.call && statement.call->builtin == Builtin::Random) is_drawn[statement.tensors[0]] = true;
  }
  return dependents(program, std::move(is_drawn));
}

class GateFinder {
 public:
  explicit GateFinder(const Program& program)
      : program_(program),
        sources_(find_sources(program)),
        last_product_(program.tensors.size(), none),
        is_reduced_(program.tensors.size()),
        is_drawn_(drawn_tensors(program)),
        is_indexing_(indexing_kernels(program)),
        tests_(program.tensors.size()) {}

  std::set<TensorId> run() {
    for (const Statement& statement : program_.statements) {
      note_reductions(statement);
      if (!statement.nest || program_.kernels[statement.kernel].phase() != TrainingPhase::Forward) continue;
      if (std::ranges::any_of(statement.tensors, [&](TensorId id) { return !tests_[id].empty(); })) follow(statement);
      const TensorId target = statement.tensors[0];
      const Tensor& tensor = program_.tensors[target];
      if (tensor.updates != none || statement.loop != none) continue;
      const bool is_test = is_threshold(*statement.nest) ? is_reduced_[target] || is_drawn_[target]
                                                         : is_reduced_[target] && names_a_choice(statement);
      if (is_test && tensor.type->dtype == DType::Bool) {
        tests_[target] = {target};
      } else if (!tests_[target].empty() && passes_straight_through(statement)) {
        tests_[target].insert(target);
      }
    }
    return std::move(gates_);
  }

 private:
  void note_reductions(const Statement& statement) {
    const Nest* nest = statement.nest.get();
    const bool contracts =
        nest != nullptr && contracts_.get(Key() << nest, [&] { return contracted_factors(*nest).has_value(); });
    TensorId last = contracts ? statement.tensors[0] : none;
    bool is_reduced = nest != nullptr && nest->combine != Combine::Assign &&
                      (contracts || sources_[statement.tensors[0]] == Source::Data);
    for (const TensorId operand : statement.tensors) {
      last = std::max(last, last_product_[operand]);
      is_reduced = is_reduced || is_reduced_[operand];
    }
    for (const TensorId target : part(statement.tensors, 0, statement.outputs())) {
      last_product_[target] = last;
      is_reduced_[target] = is_reduced;
    }
  }

  /// Whether it tests whole numbers for one value, as in `scores.argmax(-1) == 1`. A look-up's own tests do not.
  bool names_a_choice(const Statement& statement) const {
    const Scalar& body = statement.nest->body;
    const bool is_equality = (body.op() == Op::Eq || body.op() == Op::Ne) && body[1].op() == Op::Constant;
    const Scalar& choice = is_equality ? body[0] : body;
    if (statement.nest->combine != Combine::Assign || is_indexing_[statement.kernel] || !choice.is_direct())
      return false;
    const DType dtype = program_.type(statement.tensors[choice.slot()]).dtype;
    return !is_float(dtype) && dtype != DType::Bool;
  }

  /// Whether it adds a computed score to a test, as `hard - soft.detach() + soft` does to give the test a gradient.
  bool passes_straight_through(const Statement& statement) const {
    const Nest& nest = *statement.nest;
    const auto is_score = [&](TensorId id) { return tests_[id].empty() && is_reduced_[id]; };
    return nest.combine == Combine::Assign && (nest.body.op() == Op::Add || nest.body.op() == Op::Sub) &&
           std::ranges::any_of(statement.tensors, is_score);
  }

  Int elements(TensorId id) const { return volume(program_.type(id).shape()); }

  void follow(const Statement& statement) {
    const Nest& nest = *statement.nest;
    const TensorId target = statement.tensors[0];
    const auto axes = [&](const Scalar& load) { return load.variables() & nest.long_axes(); };
    const bool applies = nest.body.op() == Op::Select || nest.body.op() == Op::Mul;
    const std::vector<Scalar> loads = nest.body.loads();
    const auto is_data = [&](const Scalar& arm) { return source_of(arm, statement, sources_) == Source::Data; };
    // Dropout is no gate: a draw must choose between two results.
    const bool chooses = nest.body.op() == Op::Select && is_data(nest.body[1]) && is_data(nest.body[2]);
    for (const Scalar& load : loads) {
      for (const TensorId test : tests_[statement.tensors[load.slot()]]) {
        const auto is_gated = [&](const Scalar& other) {
          const TensorId product = last_product_[statement.tensors[other.slot()]];
          if (product == none || product == last_product_[test] || (axes(other) & axes(load)) != axes(load))
            return false;
          // The test may have been spread over the rows, or the rows reduced to a loss each.
          return axes(other) != axes(load) || elements(product) > elements(test);
        };
        if ((is_reduced_[test] ? applies : chooses) && std::ranges::any_of(loads, is_gated)) gates_.insert(test);
      }
    }
    if (last_product_[target] == target) return;
    for (const Scalar& load : loads) {
      const TensorId operand = statement.tensors[load.slot()];
      // What is spread over another tensor's axes holds the gated values, and no longer the gate.
      if (operand != target && (loads.size() == 1 || (nest.long_axes() & ~axes(load)) == 0))
        tests_[target].insert(tests_[operand].begin(), tests_[operand].end());
    }
  }

  const Program& program_;
  std::vector<Source> sources_;
  /// By tensor: the result of the last contraction that it depends on.
  std::vector<TensorId> last_product_;
  /// By tensor: whether it depends on a contraction or on a reduction of data.
  std::vector<bool> is_reduced_;
  std::vector<bool> is_drawn_;
  std::vector<bool> is_indexing_;
  /// By tensor: the tests that it is made from, with no contraction in between.
  std::vector<std::set<TensorId>> tests_;
  std::set<TensorId> gates_;
  Memo<bool> contracts_;
};

}  // namespace

std::optional<Program> with_gates_as_inputs(const Program& program) {
  const std::set<TensorId> gates = GateFinder(program).run();
  if (gates.empty()) return std::nullopt;
  Program changed = program;
  for (const TensorId gate : gates) {
    changed.tensors[gate].role = Role::Input;
    changed.tensors[gate].resembles_mask = true;
  }
  std::erase_if(changed.statements, [&](const Statement& statement) { return gates.contains(statement.tensors[0]); });
  return changed;
}

}  // namespace solbound
