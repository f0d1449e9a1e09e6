#include "solbound/ir/degree.h"

#include <algorithm>
#include <array>

namespace solbound {

int degree_in(const Scalar& value, const std::function<bool(int slot)>& counts, Selections selections) {
  constexpr int not_polynomial = 100;
  if (!value.has_loads()) return 0;
  // Of the first two operands.
  std::array<int, 2> degrees{};
  int most = 0;
  for (int k = 0; k < length(value.operands()); ++k) {
    const int degree = degree_in(value[k], counts, selections);
    if (k < 2) degrees[k] = degree;
    most = std::max(most, degree);
  }
  const Op op = value.op();
  const bool may_select = selections == Selections::AreLinear;
  if (op == Op::Load && most == 0 && counts(value.slot())) return may_select || value.is_direct() ? 1 : not_polynomial;
  if (op == Op::Mul) return std::min(degrees[0] + degrees[1], not_polynomial);
  const bool is_linear = op == Op::Add || op == Op::Sub || op == Op::Neg || (op == Op::Div && degrees[1] == 0) ||
                         (op == Op::Select && may_select && degrees[0] == 0);
  return is_linear || most == 0 ? most : not_polynomial;
}

}  // namespace solbound
