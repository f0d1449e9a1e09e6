#include <algorithm>

#include "solbound/lower/operators.h"
#include "solbound/support/text.h"

namespace solbound {
namespace {

/// The axes of a pooling nest, and the points that they select on both sides.
struct PoolingNest {
  Axes axes;
  Indices pooled;
  Indices input;
};

Index adaptive_start(const Index& position, Int input, Int positions) { return position * input / positions; }
Index adaptive_end(const Index& position, Int input, Int positions) {
  return ((position + 1) * input + positions - 1) / positions;
}

PoolingNest pooling_nest(Emitter& out, const Shape& input, const Pooling& pooling, AxisKind position_kind) {
  const int leading = length(input) - length(pooling.positions);
  const Shape spatial = part(input, leading);
  Axes axes = out.axes();
  const Indices batch = axes.parallel(part(input, 0, leading));
  const Indices position = axes.add(position_kind, pooling.positions);
  Indices source;
  if (pooling.window) source = pooling.window->tap(axes, position, axes.reduce(pooling.window->size), spatial);
  for (int k = 0; !pooling.window && k < length(spatial); ++k) {
    const Int count = std::max<Int>(pooling.positions[k], 1);
    const Int longest = ceil_div(spatial[k], count) + (spatial[k] % count == 0 ? 0 : 1);
    source.push_back(adaptive_start(position[k], spatial[k], count) + axes.reduce(longest));
    axes.where(adaptive_end(position[k], spatial[k], count) - 1 - source[k]);
  }
  return {axes, join(batch, position), join(batch, source)};
}

Shape pooled_shape(const Shape& input, const Pooling& pooling) {
  return join(part(input, 0, length(input) - length(pooling.positions)), pooling.positions);
}

Scalar window_area(const Shape& input, const Pooling& pooling, const Indices& pooled) {
  if (pooling.divisor != 0) return real(pooling.divisor);
  const int leading = length(input) - length(pooling.positions);
  Scalar area = 1;
  for (int k = 0; k < length(pooling.positions); ++k) {
    const Index& position = pooled.at(leading + k);
    const Int extent = input.at(leading + k);
    if (!pooling.window) {
      const Int count = std::max<Int>(pooling.positions[k], 1);
      const Index span = adaptive_end(position, extent, count) - adaptive_start(position, extent, count);
      area = area * (span.is_constant() ? real(span.constant()) : Scalar(span));
      continue;
    }
    const Window& window = *pooling.window;
    const Int far_padding = pooling.far_padding.empty() ? window.padding[k] : pooling.far_padding.at(k);
    const Int low = pooling.counts_padding ? -window.padding[k] : 0;
    const Int high = extent + (pooling.counts_padding ? far_padding : 0);
    const Index start = position * window.stride[k] - window.padding[k];
    const Int last_tap =
        bounded_product(pooling.positions[k] - 1, window.stride[k]) - window.padding[k] + window.reach(k);
    const auto taps_below = [&](Int edge) { return Scalar((edge - 1 - start) / window.dilation[k] + 1); };
    const bool is_cut = low > -window.padding[k] || last_tap >= high;
    area = area * (is_cut ? call(Op::Min, taps_below(high), real(window.size[k])) - call(Op::Max, taps_below(low), 0)
                          : real(window.size[k]));
  }
  return area;
}

View divided_by_area(Emitter& out, const View& pooled, const Shape& input, const Pooling& pooling) {
  return out.define(pooled.shape, pooled.dtype,
                    [&](const Indices& point) { return pooled(point) / window_area(input, pooling, point); });
}

}  // namespace

Shape Window::positions(const Shape& input, bool ceil_mode) const {
  Shape counts;
  for (int k = 0; k < length(input); ++k) {
    if (stride.at(k) < 1) throw InputError("a window's stride must be positive");
    const Int room = input[k] + (2 * padding.at(k)) - reach(k) - 1;
    const Int last = ceil_mode ? ceil_div(room, stride[k]) : floor_div(room, stride[k]);
    // Rounding up never makes a window that starts in the far padding.
    counts.push_back(ceil_mode && last * stride[k] >= input[k] + padding[k] ? last : last + 1);
  }
  return counts;
}

Indices Window::tap(Axes& axes, const Indices& position, const Indices& offset, const Shape& input) const {
  for (const std::size_t axes_given :
       {stride.size(), padding.size(), dilation.size(), position.size(), offset.size()}) {
    if (axes_given != input.size()) fail("its window has {} axes, but its input has {}", axes_given, input.size());
  }
  Indices point;
  for (std::size_t k = 0; k < input.size(); ++k) {
    point.push_back(position[k] * stride[k] + offset[k] * dilation[k] - padding[k]);
    axes.within(point[k], input[k]);
  }
  return point;
}

void convolve(Emitter& out, const Convolution& operands, View Convolution::* target) {
  const auto& [image, filter, features, window, groups] = operands;
  const auto kind = [&](View Convolution::* summed_for) {
    return target == summed_for ? AxisKind::Contract : AxisKind::Parallel;
  };
  const Int features_per_group = filter.extent(0) / groups;
  Axes axes = out.axes();
  const Index sample = axes.add(kind(&Convolution::filter), image.extent(0));
  const Index group = groups == 1 ? 0 : axes.parallel(groups);
  const Index feature = group * features_per_group + axes.add(kind(&Convolution::image), features_per_group);
  const Indices position = axes.add(kind(&Convolution::filter), part(features.shape, 2));
  const Index channel = axes.add(kind(&Convolution::features), filter.extent(1));
  const Indices offset =
      axes.add(target == &Convolution::filter ? AxisKind::Parallel : AxisKind::Contract, window.size);
  const Indices pixel = window.tap(axes, position, offset, part(image.shape, 2));

  std::vector<Scalar> elements{image(join({sample, group * filter.extent(1) + channel}, pixel)),
                               features(join({sample, feature}, position)), filter(join({feature, channel}, offset))};
  const int written = int{target == &Convolution::features} + (2 * int{target == &Convolution::filter});
  const std::vector<Scalar> read = without(elements, written);
  out.write(axes, elements[written], Combine::Sum, read[0] * read[1]);
}

Views max_pool(Emitter& out, const View& input, const Pooling& pooling) {
  const auto [axes, pooled, source] = pooling_nest(out, input.shape, pooling, AxisKind::Parallel);
  const View maxima = out.declare(pooled_shape(input.shape, pooling), input.dtype);
  out.write(axes, maxima(pooled), Combine::Max, input(source));
  const int leading = input.rank() - length(pooling.positions);
  const Scalar flat(flatten(part(source, leading), part(input.shape, leading)));
  const View positions = out.declare(maxima.shape, DType::I64);
  out.write(axes, positions(pooled), Combine::Min,
            select(equal(input(source), maxima(pooled)), flat, real(volume(part(input.shape, leading)) - 1)));
  return {maxima, positions};
}

View average_pool(Emitter& out, const View& input, const Pooling& pooling) {
  const auto [axes, pooled, source] = pooling_nest(out, input.shape, pooling, AxisKind::Parallel);
  const View sums = out.declare(pooled_shape(input.shape, pooling), input.dtype);
  out.write(axes, sums(pooled), Combine::Sum, input(source));
  return divided_by_area(out, sums, input.shape, pooling);
}

View average_pool_gradient(Emitter& out, const View& gradient, const Shape& input, const Pooling& pooling) {
  const View shares = divided_by_area(out, gradient, input, pooling);
  const auto [axes, pooled, source] = pooling_nest(out, input, pooling, AxisKind::Reduce);
  View sums = out.declare(input, gradient.dtype);
  out.write(axes, sums(source), Combine::Sum, shares(pooled));
  return sums;
}

}  // namespace solbound
