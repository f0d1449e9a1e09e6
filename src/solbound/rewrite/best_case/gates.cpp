#include "solbound/rewrite/best_case/gates.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "solbound/einsum/product.h"
#include "solbound/support/memo.h"

namespace solbound {
namespace {

bool is_threshold(const Nest& nest) {
  const auto is_infinite = [](const Scalar& side) { return side.op() == Op::Constant && std::isinf(side.constant()); };
  const bool orders = nest.body.op() == Op::Lt || nest.body.op() == Op::Le;
  return orders && nest.combine == Combine::Assign && std::ranges::none_of(nest.body.operands(), is_infinite);
}

class GateFinder {
 public:
  explicit GateFinder(const Program& program)
      : program_(program), last_product_(program.tensors.size(), none), tests_(program.tensors.size()) {}

  std::set<TensorId> run() {
    for (const Statement& statement : program_.statements) {
      note_products(statement);
      if (!statement.nest || program_.kernels[statement.kernel].phase() != TrainingPhase::Forward) continue;
      if (std::ranges::any_of(statement.tensors, [&](TensorId id) { return !tests_[id].empty(); })) follow(statement);
      const TensorId target = statement.tensors[0];
      const Tensor& tensor = program_.tensors[target];
      if (is_threshold(*statement.nest) && last_product_[target] != none && tensor.type->dtype == DType::Bool &&
          tensor.updates == none && statement.loop == none)
        tests_[target] = {target};
    }
    return std::move(gates_);
  }

 private:
  void note_products(const Statement& statement) {
    const Nest* nest = statement.nest.get();
    const bool contracts =
        nest != nullptr && contracts_.get(Key() << nest, [&] { return contracted_factors(*nest).has_value(); });
    TensorId last = contracts ? statement.tensors[0] : none;
    for (const TensorId operand : statement.tensors) last = std::max(last, last_product_[operand]);
    for (int slot = 0; slot < statement.outputs(); ++slot) last_product_[statement.tensors[slot]] = last;
  }

  void follow(const Statement& statement) {
    const Nest& nest = *statement.nest;
    const TensorId target = statement.tensors[0];
    const auto axes = [&](const Scalar& load) { return load.variables() & nest.long_axes(); };
    const bool applies = nest.body.op() == Op::Select || nest.body.op() == Op::Mul;
    const std::vector<Scalar> loads = nest.body.loads();
    for (const Scalar& load : loads) {
      for (const TensorId test : tests_[statement.tensors[load.slot()]]) {
        const auto is_gated = [&](const Scalar& other) {
          const TensorId product = last_product_[statement.tensors[other.slot()]];
          const bool has_rows = (axes(other) & axes(load)) == axes(load) && axes(other) != axes(load);
          return has_rows && product != none && product != last_product_[test];
        };
        if (applies && std::ranges::any_of(loads, is_gated)) gates_.insert(test);
      }
    }
    if (last_product_[target] == target) return;
    for (const Scalar& load : loads) {
      const TensorId operand = statement.tensors[load.slot()];
      // What is spread over further axes holds the gated values, and no longer the gate.
      if (operand != target && (nest.long_axes() & ~axes(load)) == 0)
        tests_[target].insert(tests_[operand].begin(), tests_[operand].end());
    }
  }

  const Program& program_;
  /// By tensor: the result of the last contraction that it depends on.
  std::vector<TensorId> last_product_;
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
  for (const TensorId gate : gates) changed.tensors[gate].role = Role::Input;
  std::erase_if(changed.statements, [&](const Statement& statement) { return gates.contains(statement.tensors[0]); });
  return changed;
}

}  // namespace solbound
