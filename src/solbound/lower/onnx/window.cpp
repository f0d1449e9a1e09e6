#include "solbound/lower/onnx/table.h"

namespace solbound::onnx {
namespace {

Window window_of(Call call) {
  return {call.integers("kernel"), call.integers("stride"), call.integers("before"), call.integers("dilation")};
}

View convolution(Call call) {
  const View input = call.tensor("input");
  View sums = call.out.declare(call.integers("size"), input.dtype);
  const bool is_transposed = call.flag("transposed");
  convolve(call.out,
           {is_transposed ? sums : input, call.tensor("weight"), is_transposed ? input : sums, window_of(call),
            call.positive("groups")},
           is_transposed ? &Convolution::image : &Convolution::features);
  if (!call.has("bias")) return sums;
  return call.out.define(sums.shape, sums.dtype,
                         [&](const Indices& p) { return sums(p) + call.tensor("bias")({p.at(1)}); });
}

Pooling pooling_of(Call call) {
  return {window_of(call), call.integers("positions"), call.flag("counts_padding"), call.integer("divisor", 0),
          call.integers("after")};
}

View resize(Call call) {
  using enum Resampling::Filter;
  const View input = call.tensor("input");
  const int axis = input.axis(call.integer("axis"));
  const std::string mode = call.word("mode");
  const Shape line = call.integers("line", 3);
  return resample(call.out, input, axis,
                  {.filter = mode == "nearest" ? Nearest : (mode == "cubic" ? Cubic : Linear),
                   .from = input.extent(axis),
                   .to = call.integer("extent"),
                   .line = Resampling::Line{line[0], line[1], line[2]},
                   .cubic_coefficient = call.number("cubic")});
}

}  // namespace

void add_windows(Table& table) {
  table.add_single("convolution", convolution, KernelKind::Convolution);
  table.add("max_pool", [](Call call) { return max_pool(call.out, call.tensor("input"), pooling_of(call)); });
  table.add_single("average_pool",
                   [](Call call) { return average_pool(call.out, call.tensor("input"), pooling_of(call)); });
  table.add_single("resize", resize);
  table.add_single("pad_border", [](Call call) {
    const View input = call.tensor("input");
    return pad_border(call.out, input, input.axis(call.integer("axis")), call.integer("before"), call.integer("after"),
                      call.flag("reflects") ? Border::Reflect : Border::Replicate);
  });
}

}  // namespace solbound::onnx
