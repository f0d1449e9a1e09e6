#include "solbound/bounds/schedule/separable.h"

#include <algorithm>
#include <functional>
#include <map>

namespace solbound {
namespace {

/// How a value depends on the statistic s and on data x. A polynomial is a sum of terms f(x) g(s).
enum class Kind : std::uint8_t { Constant, Data, Statistic, Scaled, Shifted, Polynomial, Bound };

Kind mixed(Op op, Kind a, Kind b) {
  const Kind worse = std::max(a, b);
  if (worse <= Kind::Data || (worse == Kind::Statistic && a != Kind::Data && b != Kind::Data)) return worse;
  const bool is_plain = std::min(a, b) == Kind::Constant;
  switch (op) {
    case Op::Neg:
      return a;
    case Op::Add:
    case Op::Sub:
      return worse == Kind::Statistic || (worse == Kind::Shifted && std::min(a, b) != Kind::Scaled)
                 ? Kind::Shifted
                 : std::max(worse, Kind::Polynomial);
    case Op::Div:
      if (b > Kind::Scaled) return Kind::Bound;
      [[fallthrough]];
    case Op::Mul:
      if (is_plain) return worse;
      return worse <= Kind::Scaled ? Kind::Scaled : std::max(worse, Kind::Polynomial);
    case Op::Exp:
    case Op::Exp2:
      return a == Kind::Shifted ? Kind::Scaled : Kind::Bound;
    default:
      return Kind::Bound;
  }
}

Kind kind_of(const Scalar& body, const std::function<Kind(int)>& of_slot) {
  const std::vector<Scalar> parts = body.nodes();
  std::vector<Kind> kinds;
  for (const Scalar& node : parts) {
    const auto of = [&](const Scalar& operand) { return kinds[std::ranges::find(parts, operand) - parts.begin()]; };
    if (node.op() == Op::Load) {
      const auto moves = [&](const Scalar& subscript) { return of(subscript) > Kind::Data; };
      kinds.push_back(!node.is_direct() && std::ranges::any_of(node.operands(), moves) ? Kind::Bound
                                                                                       : of_slot(node.slot()));
    } else if (node.op() == Op::Select) {
      // A select is a sum of products with the condition.
      const Kind either = mixed(Op::Add, mixed(Op::Mul, of(node[0]), of(node[1])), of(node[2]));
      kinds.push_back(either);
    } else {
      kinds.push_back(is_operation(node.op()) ? mixed(node.op(), of(node[0]), of(node.operands().back()))
                                              : (node.op() == Op::Constant ? Kind::Constant : Kind::Data));
    }
  }
  return kinds.back();
}

}  // namespace

bool is_separable(const Nodes& nodes, int statistic, const std::vector<int>& members) {
  std::map<TensorId, Kind> kinds{{nodes[statistic].tensor, Kind::Statistic}};
  for (const int member : members) {
    const TensorId tensor = nodes[member].tensor;
    Kind kind = Kind::Constant;
    for (const int writer : nodes.flow.writers(tensor)) {
      const Einsum& einsum = nodes.flow.einsum(writer);
      const Nest* nest = einsum.form->nest();
      if (nest == nullptr) return false;
      const Kind own = kind_of(nest->body, [&](int slot) {
        const auto found = kinds.find(einsum.tensors[slot]);
        return found == kinds.end() ? Kind::Data : found->second;
      });
      kind = std::max(kind, own);
      if (own <= Kind::Statistic || nodes[member].is_pointwise) continue;
      const bool may_sum = nodes[member].is_statistic || member == members.back();
      if (own == Kind::Bound || nest->combine != Combine::Sum || !may_sum) return false;
    }
    kinds[tensor] = kind > Kind::Statistic && nodes[member].is_statistic ? Kind::Statistic : std::max(kind, Kind::Data);
  }
  return true;
}

}  // namespace solbound
