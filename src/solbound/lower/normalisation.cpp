#include "solbound/lower/operators.h"

namespace solbound {

View inverse_deviation(Emitter& out, const View& variance, double epsilon) {
  return out.define(variance.shape, accumulator(variance.dtype),
                    [&](const Indices& p) { return call(Op::Rsqrt, variance(p) + epsilon); });
}

Statistics statistics(Emitter& out, const View& input, const AxisList& axes, double epsilon, bool centres) {
  const View average = centres ? mean(out, input, axes, accumulator(input.dtype)) : View{};
  const View spread = variance(out, input, average, axes, 0, accumulator(input.dtype));
  return {average, spread, inverse_deviation(out, spread, epsilon)};
}

View normalise(Emitter& out, const View& input, const Statistics& of, const View& weight, const View& bias) {
  return out.define(input.shape, input.dtype, [&](const Indices& p) {
    return (input(p) - of.mean.broadcast_or(p, 0)) * (of.inverse_deviation.broadcast(p) * weight.broadcast_or(p, 1)) +
           bias.broadcast_or(p, 0);
  });
}

Views normalise_gradients(Emitter& out, const View& gradient, const View& input, const Statistics& of,
                          const View& weight, const AxisList& axes, const AxisList& shared_axes) {
  const DType wide = accumulator(input.dtype);
  const Shape& shape = input.shape;
  const View normal = out.define(shape, wide, [&](const Indices& p) {
    return (input(p) - of.mean.broadcast_or(p, 0)) * of.inverse_deviation.broadcast(p);
  });
  const DType parameter = weight ? weight.dtype : input.dtype;
  const View for_weight = out.reduce(shape, shared_axes, Combine::Sum, parameter,
                                     [&](const Indices& p) { return gradient(p) * normal(p); });
  const View for_bias = reduce(out, gradient, shared_axes, Combine::Sum, parameter);

  const View scaled =
      out.define(shape, wide, [&](const Indices& p) { return gradient(p) * weight.broadcast_or(p, 1); });
  const bool is_given = axes.empty();
  const View drift = of.mean && !is_given ? mean(out, scaled, axes, wide) : View{};
  const View slope =
      is_given ? View{}
               : out.reduce(shape, axes, Combine::Sum, wide, [&](const Indices& p) { return scaled(p) * normal(p); });
  const View for_input = out.define(shape, input.dtype, [&](const Indices& p) {
    const Scalar along = is_given ? 0 : normal(p) * (slope.broadcast(p) / real(reduced_count(shape, axes)));
    return (scaled(p) - drift.broadcast_or(p, 0) - along) * of.inverse_deviation.broadcast(p);
  });
  return {for_input, for_weight, for_bias};
}

}  // namespace solbound
