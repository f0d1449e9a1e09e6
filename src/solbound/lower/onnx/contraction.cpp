#include "solbound/lower/onnx/table.h"

namespace solbound::onnx {
namespace {

/// The operands have one shape, and its last `summed` axes are contracted.
View contract(Call call) {
  const View left = call.tensor("left");
  const int kept = left.rank() - call.axis_count("summed");
  View result = call.out.declare(part(left.shape, 0, kept), left.dtype);
  Axes axes = call.out.axes();
  const Indices outer = axes.parallel(result.shape);
  const Indices point = join(outer, axes.add(AxisKind::Contract, part(left.shape, kept)));
  call.out.write(axes, result(outer), Combine::Sum, left(point) * call.tensor("right")(point));
  return result;
}

}  // namespace

void add_contractions(Table& table) {
  table.add_single("matmul", [](Call call) {
    return matmul(call.out, call.tensor("left"), call.tensor("right"), call.tensor("left").dtype);
  });
  table.add_single("contract", contract);
}

}  // namespace solbound::onnx
