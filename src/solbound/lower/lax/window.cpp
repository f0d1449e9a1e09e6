#include "solbound/lower/lax/table.h"

namespace solbound::lax {
namespace {

/// A nest over each tap of each window on `operand`.
struct Taps {
  Taps(Call call, AxisKind position_kind) : input(call.tensor("operand")), axes(call.out.axes()) {
    const int rank = input.rank();
    const Window window{call.positives("size", rank), call.integers("strides", rank), call.integers("before", rank),
                        call.integers("dilation", rank)};
    const Shape after = call.integers("after", rank);
    Shape padded = input.shape;
    for (int k = 0; k < rank; ++k) padded[k] += after[k] - window.padding[k];
    positions = window.positions(padded);
    position = axes.add(position_kind, positions);
    Indices offset;
    for (const Int extent : window.size) offset.push_back(extent == 1 ? 0 : axes.reduce(extent));
    source = window.tap(axes, position, offset, input.shape);
    number = Scalar(flatten(offset, window.size));
    count = volume(window.size);
  }

  View reduced(Emitter& out, Combine combine, DType dtype, const Scalar& body) const {
    View result = out.declare(positions, dtype);
    out.write(axes, result(position), combine, body);
    return result;
  }

  View input;
  Axes axes;
  Shape positions;
  Indices position;
  Indices source;
  /// Of the tap within its window, and of all that it has.
  Scalar number;
  Int count = 0;
};

View reduce_window(Call call) {
  const Taps taps(call, AxisKind::Parallel);
  return taps.reduced(call.out, combination(call), taps.input.dtype, taps.input(taps.source));
}

/// Whether a tap is the first of its window to hold the extreme.
Scalar is_chosen(Call call, const Taps& taps) {
  const Scalar is_extreme = equal(taps.input(taps.source), reduce_window(call)(taps.position));
  const View first =
      Taps(call, AxisKind::Parallel)
          .reduced(call.out, Combine::Min, DType::I32, select(is_extreme, taps.number, real(taps.count)));
  return equal(first(taps.position), taps.number);
}

View select_and_scatter_add(Call call) {
  const Taps taps(call, AxisKind::Reduce);
  const Scalar share = select(is_chosen(call, taps), call.tensor("source")(taps.position), 0);
  View sums = call.out.declare(taps.input.shape, taps.input.dtype);
  call.out.write(taps.axes, sums(taps.source), Combine::Sum, share);
  return sums;
}

View select_and_gather_add(Call call) {
  const Taps taps(call, AxisKind::Parallel);
  const Scalar share = select(is_chosen(call, taps), call.tensor("source")(taps.source), 0);
  return taps.reduced(call.out, Combine::Sum, taps.input.dtype, share);
}

}  // namespace

void add_windows(Table& table) {
  table.add_single("reduce_window", reduce_window);
  table.add_single("select_and_scatter_add", select_and_scatter_add);
  table.add_single("select_and_gather_add", select_and_gather_add);
}

}  // namespace solbound::lax
