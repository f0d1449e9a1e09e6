#include "solbound/lower/onnx/table.h"

namespace solbound::onnx {
namespace {

using Formula = std::function<Scalar(const Scalar& input, const Scalar& scale, const Scalar& zero)>;

/// The scale and the zero point broadcast against the input, but with `block` they have one element for each block
/// along `axis`. A block has a loop axis of its own, which lets the lift see that they are only scales.
View rescaled(Call call, const Formula& formula) {
  const View input = call.tensor("input");
  View result = call.out.declare(input.shape, call.dtype("dtype", input.dtype));
  const Int block = call.integer("block", 0);
  const int axis = block > 0 ? input.axis(call.integer("axis")) : none;
  Axes axes = call.out.axes();
  Indices coarse;
  Indices point;
  for (int k = 0; k < input.rank(); ++k) {
    coarse.push_back(axes.parallel(k == axis ? ceil_div(input.extent(k), block) : input.extent(k)));
    point.push_back(k == axis ? coarse[k] * block + axes.parallel(block) : coarse[k]);
    if (k == axis) axes.within(point[k], input.extent(k));
  }
  call.out.write(axes, result(point), Combine::Assign,
                 formula(input(point), call.value("scale", coarse), call.value("zero", coarse)));
  return result;
}

View quantise(Call invocation) {
  return rescaled(invocation, [&](const Scalar& input, const Scalar& scale, const Scalar& zero) {
    const Scalar steps =
        is_float(invocation.dtype("dtype", DType::U8)) ? input / scale : call(Op::Round, input / scale);
    return clamp(steps + zero, invocation.number("low"), invocation.number("high"));
  });
}

}  // namespace

void add_quantisation(Table& table) {
  table.add_single("quantise", quantise);
  table.add_single("dequantise", [](Call call) {
    return rescaled(
        call, [](const Scalar& input, const Scalar& scale, const Scalar& zero) { return (input - zero) * scale; });
  });
}

}  // namespace solbound::onnx
