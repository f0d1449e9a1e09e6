#include "solbound/lower/aten/table.h"
#include "solbound/support/text.h"

namespace solbound::aten {
namespace {

Window window_of(Call call, const Shape& size) {
  const int rank = length(size);
  return {size, call.integers("stride").empty() ? size : call.positives("stride", rank), call.integers("padding", rank),
          call.has("dilation") ? call.positives("dilation", rank) : Shape(rank, 1)};
}

Convolution convolution_of(Call call) {
  const View filter = call.tensor("weight");
  return {.filter = filter, .window = window_of(call, part(filter.shape, 2)), .groups = call.positive("groups")};
}

/// A transposed convolution has its input on the side of the features.
std::pair<View Convolution::*, View Convolution::*> input_and_output(Call call) {
  return call.flag("transposed") ? std::pair(&Convolution::features, &Convolution::image)
                                 : std::pair(&Convolution::image, &Convolution::features);
}

View convolution(Call call) {
  const View input = call.tensor("input");
  Convolution operands = convolution_of(call);
  const Window& window = operands.window;
  Shape shape = join({input.extent(0), operands.filter.extent(0)}, window.positions(part(input.shape, 2)));
  if (call.flag("transposed")) {
    shape[1] = checked_mul(operands.filter.extent(1), operands.groups);
    const Shape extra = call.integers("output_padding", length(window.size));
    for (int k = 0; k < length(window.size); ++k) {
      shape.at(2 + k) = bounded_product(input.extent(2 + k) - 1, window.stride[k]) - (2 * window.padding[k]) +
                        window.reach(k) + extra[k] + 1;
    }
  }
  const auto [from, to] = input_and_output(call);
  operands.*from = input;
  const View& sums = operands.*to = call.out.declare(shape, input.dtype);
  convolve(call.out, operands, to);
  if (!call.has("bias")) return sums;
  return call.out.define(shape, input.dtype, [&](const Indices& p) { return sums(p) + call.tensor("bias")({p[1]}); });
}

Views convolution_gradients(Call call) {
  const Shape wanted = call.integers("output_mask");
  const View gradient = call.tensor("grad_output");
  const auto [from, to] = input_and_output(call);
  Convolution operands = convolution_of(call);
  operands.*from = call.tensor("input");
  operands.*to = gradient;
  Views results(3);
  for (const int k : {0, 1}) {
    if (wanted.at(k) == 0) continue;
    Convolution backward = operands;
    const auto target = k == 0 ? from : &Convolution::filter;
    results[k] = backward.*target = call.out.declare((operands.*target).shape, gradient.dtype);
    convolve(call.out, backward, target);
  }
  const AxisList summed = without(axis_range(0, gradient.rank()), 1);
  if (wanted.at(2) != 0)
    results[2] = drop_axes(reduce(call.out, gradient, summed, Combine::Sum, gradient.dtype), summed);
  return results;
}

Pooling pooling_of(Call call, int rank) {
  const Shape input = call.tensor("self").shape;
  if (!call.has("kernel_size")) {
    return {.positions = call.has("output_size") ? call.integers("output_size", rank)
                                                 : part(call.tensor("grad_output").shape, length(input) - rank)};
  }
  const Window window = window_of(call, call.positives("kernel_size", rank));
  return {window, window.positions(part(input, length(input) - rank), call.flag("ceil_mode")),
          call.flag("count_include_pad"), call.integer("divisor_override", 0)};
}

/// Sends each value to the place in its plane that `indices` names.
View unpool(Call call, const View& values, const Shape& shape, int rank, Combine combine) {
  const int leading = length(shape) - rank;
  const View indices = call.tensor("indices");
  const View planes = call.out.declare(join(part(shape, 0, leading), {volume(part(shape, leading))}), values.dtype);
  scatter(
      call.out, planes, values.shape,
      [&](const Indices& p) { return join(position(part(p, 0, leading)), {indices(p)}); }, combine, values);
  return planes.reshaped(shape);
}

/// im2col, or with `folds` its transpose col2im.
View columns(Call call, bool folds) {
  const View given = call.tensor("self");
  const Window window = window_of(call, call.positives("kernel_size", 2));
  const Int taps = volume(window.size);
  const Shape batch = part(given.shape, 0, given.rank() - (folds ? 2 : 3));
  const Int channels = folds ? given.extent(-2) / taps : given.extent(-3);
  const Shape plane = folds ? call.integers("output_size", 2) : part(given.shape, given.rank() - 2);
  const Shape positions = window.positions(plane);
  View result = call.out.declare(
      join(batch, folds ? join({channels}, plane) : Shape{checked_mul(channels, taps), volume(positions)}),
      given.dtype);
  Axes axes = call.out.axes();
  const Indices sample = axes.parallel(batch);
  const Index channel = axes.parallel(channels);
  const Indices offset = axes.add(folds ? AxisKind::Reduce : AxisKind::Parallel, window.size);
  const Indices place = axes.parallel(positions);
  const Indices pixel = join(join(sample, {channel}), window.tap(axes, place, offset, plane));
  const Indices cell = join(sample, {channel * taps + flatten(offset, window.size), flatten(place, positions)});
  call.out.write(axes, result(folds ? pixel : cell), folds ? Combine::Sum : Combine::Assign,
                 given(folds ? cell : pixel));
  return result;
}

}  // namespace

void add_windows(Table& table) {
  table.add_single("convolution _convolution", convolution, KernelKind::Convolution);
  table.add("convolution_backward", convolution_gradients, KernelKind::Convolution);
  table.add_single("im2col", [](Call call) { return columns(call, false); });
  table.add_single("col2im", [](Call call) { return columns(call, true); });
  for (const int rank : {2, 3}) {
    table.add(text("max_pool{0}d_with_indices adaptive_max_pool{0}d", rank),
              [rank](Call call) { return max_pool(call.out, call.tensor("self"), pooling_of(call, rank)); });
    table.add_single(text("max_pool{0}d_with_indices_backward adaptive_max_pool{0}d_backward", rank),
                     [rank](Call call) {
                       return unpool(call, call.tensor("grad_output"), call.tensor("self").shape, rank, Combine::Sum);
                     });
    table.add_single(text("max_unpool{}d", rank), [rank](Call call) {
      const View values = call.tensor("self");
      return unpool(call, values, join(part(values.shape, 0, values.rank() - rank), call.integers("output_size", rank)),
                    rank, Combine::Assign);
    });
    table.add_single(text("avg_pool{0}d _adaptive_avg_pool{0}d", rank),
                     [rank](Call call) { return average_pool(call.out, call.tensor("self"), pooling_of(call, rank)); });
    table.add_single(text("avg_pool{0}d_backward _adaptive_avg_pool{0}d_backward", rank), [rank](Call call) {
      return average_pool_gradient(call.out, call.tensor("grad_output"), call.tensor("self").shape,
                                   pooling_of(call, rank));
    });
  }
}

}  // namespace solbound::aten
