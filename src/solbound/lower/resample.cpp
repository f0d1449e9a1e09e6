#include <algorithm>
#include <cmath>
#include <utility>

#include "solbound/lower/invocation.h"
#include "solbound/lower/operators.h"

namespace solbound {
namespace {

using Filter = Resampling::Filter;

struct Fraction {
  Int numerator;
  Int denominator;
};

/// The first convergent of the continued fraction that is as near as a float would be.
Fraction as_fraction(double value) {
  Fraction current{1, 0};
  Fraction previous{0, 1};
  double rest = value;
  while (true) {
    const Int whole = bounded_integer(rest, "scale");
    previous = std::exchange(current, Fraction{bounded_product(whole, current.numerator) + previous.numerator,
                                               bounded_product(whole, current.denominator) + previous.denominator});
    if (std::abs((static_cast<double>(current.numerator) / static_cast<double>(current.denominator)) - value) <=
        1e-9 * value)
      return current;
    rest = 1 / (rest - static_cast<double>(whole));
  }
}

/// Where an output position lies in the input: the first over the second.
std::pair<Index, Int> source_coordinate(const Index& position, const Resampling& how) {
  if (how.line) return {position * how.line->slope + how.line->offset, how.line->denominator};
  if (how.aligns_corners) return {how.to > 1 ? position * (how.from - 1) : 0, std::max<Int>(how.to - 1, 1)};
  const auto [steps, per] = how.scale > 0 ? as_fraction(1 / how.scale) : Fraction{how.from, how.to};
  if (how.filter == Filter::Nearest) return {position * steps, per};
  return {(position * 2 + 1) * steps - (how.filter == Filter::NearestExact ? 0 : per), 2 * per};
}

/// Keys's cubic kernel, or the tent.
Scalar tap_weight(const Resampling& how, const Scalar& distance) {
  if (how.filter == Filter::Linear) return 1 - distance;
  const double a = how.cubic_coefficient;
  const Scalar near = ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  const Scalar far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a;
  return select(at_most(distance, 1), near, far);
}

}  // namespace

View pad_border(Emitter& out, const View& input, int axis, Int before, Int after, Border border, bool transposed) {
  if (before == 0 && after == 0) return input;
  const Int inner = input.extent(axis) - (transposed ? before + after : 0);
  const Int outer = inner + before + after;
  View result = out.declare(with(input.shape, axis, transposed ? inner : outer), input.dtype);
  for (const int side : {-1, 0, 1}) {
    const Int first = side < 0 ? 0 : std::max<Int>(before + (side * inner), 0);
    const Int end = side > 0 ? outer : std::min(before + ((side + 1) * inner), outer);
    if (end <= first) continue;
    Axes axes = out.axes();
    Indices padded;
    for (int k = 0; k < input.rank(); ++k) {
      padded.push_back(k == axis ? axes.add(transposed ? AxisKind::Reduce : AxisKind::Parallel, end - first) + first
                                 : axes.parallel(input.extent(k)));
    }
    Index source = padded.at(axis) - before;
    const Int edge = side < 0 ? 0 : inner - 1;
    if (side != 0) source = border == Border::Reflect ? 2 * edge - source : edge;
    const Indices plain = with(padded, axis, source);
    out.write(axes, result(transposed ? plain : padded), transposed ? Combine::Sum : Combine::Assign,
              input(transposed ? padded : plain));
  }
  return result;
}

View resample(Emitter& out, const View& input, int axis, const Resampling& how, bool transposed) {
  check_extents({how.from, how.to});
  const bool is_nearest = how.filter == Filter::Nearest || how.filter == Filter::NearestExact;
  if (!how.line && how.from == how.to && how.filter != Filter::Cubic && how.filter != Filter::NearestExact)
    return input;
  Axes axes = out.axes();
  Indices point;
  for (int k = 0; k < input.rank(); ++k)
    point.push_back(k == axis ? axes.add(transposed ? AxisKind::Reduce : AxisKind::Parallel, how.to)
                              : axes.parallel(input.extent(k)));
  const auto [numerator, denominator] = source_coordinate(point.at(axis), how);
  Index source = numerator / denominator;
  Scalar weight = 1;
  if (!is_nearest) {
    const Int reach = how.filter == Filter::Cubic ? 2 : 1;
    source = source + axes.reduce(2 * reach) + 1 - reach;
    const Index offset = source * denominator - numerator;
    axes.where(reach * denominator - 1 - offset);
    weight = tap_weight(how, call(Op::Abs, Scalar(offset) / real(denominator)));
  }
  // Taps beyond the ends take the edge's value.
  const Range reached = range_of(source, Nest{axes.list()}.box());
  const Int before = std::max<Int>(-reached.low, 0);
  const Int after = std::max<Int>(checked_add(reached.high, 1 - how.from), 0);
  check_extents({before, after});
  const Indices tap = with(point, axis, source + before);
  if (transposed) {
    const View padded = out.declare(with(input.shape, axis, how.from + before + after), input.dtype);
    out.write(axes, padded(tap), Combine::Sum, weight * input(point));
    return pad_border(out, padded, axis, before, after, Border::Replicate, true);
  }
  const View padded = pad_border(out, input, axis, before, after, Border::Replicate);
  const View result =
      out.declare(with(input.shape, axis, how.to), is_float(input.dtype) || is_nearest ? input.dtype : DType::F32);
  out.write(axes, result(point), is_nearest ? Combine::Assign : Combine::Sum, weight * padded(tap));
  return result;
}

}  // namespace solbound
