#include <algorithm>
#include <cmath>
#include <numeric>

#include "solbound/lower/operators.h"

namespace solbound {

AxisList axis_range(int first, int last) {
  AxisList axes(std::max(last - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Int reduced_count(const Shape& shape, const AxisList& axes) {
  Int count = 1;
  for (const int axis : axes) count = checked_mul(count, shape.at(axis));
  return count;
}

View drop_axes(const View& view, const AxisList& axes) {
  View result = view;
  for (int axis = view.rank() - 1; axis >= 0; --axis) {
    if (std::ranges::count(axes, axis) > 0) result = result.selected(axis, 0);
  }
  return result;
}

View reduce(Emitter& out, const View& input, const AxisList& axes, Combine combine, DType dtype) {
  return out.reduce(input.shape, axes, combine, dtype, input);
}

View mean(Emitter& out, const View& input, const AxisList& axes, DType dtype) {
  const View sum = reduce(out, input, axes, Combine::Sum, accumulator(dtype));
  return out.define(sum.shape, dtype,
                    [&](const Indices& p) { return sum(p) / real(reduced_count(input.shape, axes)); });
}

View variance(Emitter& out, const View& input, const View& average, const AxisList& axes, double correction,
              DType dtype) {
  const View squares = out.reduce(input.shape, axes, Combine::Sum, accumulator(dtype), [&](const Indices& p) {
    const Scalar deviation = input(p) - average.broadcast_or(p, 0);
    return deviation * deviation;
  });
  const double freedom = std::max(static_cast<double>(reduced_count(input.shape, axes)) - correction, 0.0);
  return out.define(squares.shape, dtype, [&](const Indices& p) { return squares(p) / freedom; });
}

View vector_norm(Emitter& out, const Shape& shape, const AxisList& axes, double order, DType dtype,
                 const Body& element) {
  const auto magnitude = [&](const Indices& p) { return call(Op::Abs, element(p)); };
  if (std::isinf(order)) return out.reduce(shape, axes, order > 0 ? Combine::Max : Combine::Min, dtype, magnitude);
  if (order == 1) return out.reduce(shape, axes, Combine::Sum, dtype, magnitude);
  if (order == 0)
    return out.reduce(shape, axes, Combine::Sum, dtype, [&](const Indices& p) { return call(Op::Ne, element(p), 0); });
  const View sum = out.reduce(shape, axes, Combine::Sum, accumulator(dtype), [&](const Indices& p) {
    return order == 2 ? element(p) * element(p) : call(Op::Pow, magnitude(p), order);
  });
  return out.define(sum.shape, dtype, [&](const Indices& p) {
    return order == 2 ? call(Op::Sqrt, sum(p)) : call(Op::Pow, sum(p), 1 / order);
  });
}

View position_of(Emitter& out, const View& input, const View& extreme, int axis) {
  return out.reduce(input.shape, {axis}, Combine::Min, DType::I64, [&](const Indices& p) {
    return select(call(Op::Or, equal(input(p), extreme.broadcast(p)), is_nan(input(p))), Scalar(p[axis]),
                  real(input.extent(axis) - 1));
  });
}

View scan(Emitter& out, const Shape& shape, int axis, Combine combine, DType dtype, const Body& element) {
  Axes axes = out.axes();
  Indices point;
  for (int k = 0; k < length(shape); ++k)
    point.push_back(axes.add(k == axis ? AxisKind::Scan : AxisKind::Parallel, shape[k]));
  View result = out.declare(shape, dtype);
  out.write(axes, result(point), combine, element(point));
  return result;
}

View finite_maximum(Emitter& out, const View& input, const AxisList& axes) {
  const View largest = reduce(out, input, axes, Combine::Max, accumulator(input.dtype));
  return out.define(largest.shape, largest.dtype,
                    [&](const Indices& p) { return select(less(call(Op::Abs, largest(p)), infinity), largest(p), 0); });
}

View log_sum_exp(Emitter& out, const View& input, const AxisList& axes, DType dtype) {
  const View shift = finite_maximum(out, input, axes);
  const View sum = out.reduce(input.shape, axes, Combine::Sum, shift.dtype,
                              [&](const Indices& p) { return call(Op::Exp, input(p) - shift.broadcast(p)); });
  return out.define(sum.shape, dtype, [&](const Indices& p) { return call(Op::Log, sum(p)) + shift(p); });
}

View softmax(Emitter& out, const View& input, int axis, DType dtype, bool safe) {
  const View shift = finite_maximum(out, input, {axis});
  const View powers = out.define(input.shape, shift.dtype,
                                 [&](const Indices& p) { return call(Op::Exp, input(p) - shift.broadcast(p)); });
  const View sum = reduce(out, powers, {axis}, Combine::Sum, shift.dtype);
  // The largest power is 1, unless the whole row is masked.
  return out.define(input.shape, dtype, [&](const Indices& p) {
    return powers(p) / (safe ? call(Op::Max, sum.broadcast(p), 1) : sum.broadcast(p));
  });
}

}  // namespace solbound
