#include <algorithm>
#include <utility>

#include "solbound/lower/lax/table.h"

namespace solbound::lax {
namespace {

/// Each operand has `batch` shared axes, then its own, then `summed` shared ones.
View dot_general(Call call) {
  const View left = call.tensor("lhs");
  const View right = call.tensor("rhs");
  const int batch = call.axis_count("batch");
  const int summed = call.axis_count("summed");
  const int left_end = left.rank() - summed;
  View product = call.out.declare(join(part(left.shape, 0, left_end), part(right.shape, batch, right.rank() - summed)),
                                  result_type(call));
  Axes axes = call.out.axes();
  const Indices point = axes.parallel(product.shape);
  const Indices along = axes.add(AxisKind::Contract, part(left.shape, left_end));
  call.out.write(axes, product(point), summed > 0 ? Combine::Sum : Combine::Assign,
                 left(join(part(point, 0, left_end), along)) *
                     right(join(join(part(point, 0, batch), part(point, left_end)), along)));
  return product;
}

/// [groups * a, b, ...] as [groups * b, a, ...] if the groups stay first, and else as [a, groups * b, ...].
View regrouped(const View& view, Int groups, bool stays_first) {
  const Int a = view.extent(0) / groups;
  const Int b = view.extent(1);
  const Shape rest = part(view.shape, 2);
  const View split = view.reshaped(join({groups, a, b}, rest));
  return stays_first ? split.moved(2, 1).reshaped(join({checked_mul(groups, b), a}, rest))
                     : split.moved(0, 1).reshaped(join({a, checked_mul(groups, b)}, rest));
}

/// Operands are [n, c, ...] and [f, c / groups, ...].
View convolution(Call call) {
  const Int batch_groups = call.positive("batch_groups");
  const Int groups = bounded_product(call.positive("groups"), batch_groups);
  const View input = regrouped(call.tensor("lhs"), batch_groups, false);
  View filter = call.tensor("rhs");
  const int rank = input.rank() - 2;
  const Shape spacing = call.positives("lhs_dilation", rank);
  const Shape after = call.integers("after", rank);
  Window window{part(filter.shape, 2), call.positives("strides", rank), call.integers("before", rank),
                call.positives("rhs_dilation", rank)};
  Shape unstrided{input.extent(0), filter.extent(0)};
  Shape shape = unstrided;
  for (int k = 0; k < rank; ++k) {
    unstrided.push_back(bounded_product(input.extent(2 + k) - 1, spacing[k]) + 1 + window.padding[k] + after[k] -
                        window.reach(k));
    shape.push_back(ceil_div(unstrided.back(), window.stride[k]));
  }
  if (std::ranges::count(spacing, 1) == rank) {
    View result = call.out.declare(shape, result_type(call));
    convolve(call.out, {input, filter, result, window, groups}, &Convolution::features);
    return result;
  }
  // With holes in its input, it is a transposed convolution.
  View result = call.out.declare(unstrided, result_type(call));
  const Shape strides = std::exchange(window.stride, spacing);
  for (int k = 0; k < rank; ++k) {
    window.padding[k] = window.reach(k) - window.padding[k];
    filter = filter.flipped(2 + k);
  }
  convolve(call.out, {result, regrouped(filter, groups, true), input, window, groups}, &Convolution::image);
  for (int k = 0; k < rank; ++k) result = result.sliced(2 + k, 0, shape[2 + k], strides[k]);
  return result;
}

/// Runs of the rows of `lhs` [m, k] are groups. With `rhs` [g, k, n] each has a matrix of its own. With `rhs` [m, n]
/// each is summed by itself, which gives [g, k, n].
View ragged_dot(Call call) {
  Emitter& out = call.out;
  const View left = call.tensor("lhs");
  const View right = out.whole(call.tensor("rhs"));
  const View sizes = call.tensor("sizes");
  const Int rows = left.extent(0);
  const Int groups = sizes.extent(0);
  const View totals = scan(out, sizes.shape, 0, Combine::Sum, DType::I64, sizes);
  const View ends =
      out.define(sizes.shape, DType::I64, [&](const Indices& p) { return clamp(totals(p), 0, real(rows)); });
  const View owners = marks_up_to(out, ends, rows);
  const View kept = out.define(left.shape, left.dtype, [&](const Indices& p) {
    return select(less(owners({p.at(0)}), real(groups)), left(p), 0);
  });
  const bool sums_rows = right.rank() == 2;
  Axes axes = out.axes();
  const Index m = axes.add(sums_rows ? AxisKind::Contract : AxisKind::Parallel, rows);
  const Index k = axes.add(sums_rows ? AxisKind::Parallel : AxisKind::Contract, left.extent(1));
  const Index n = axes.parallel(right.extent(-1));
  const Position grouped{solbound::call(Op::Min, owners({m}), real(groups - 1)), Scalar(k), Scalar(n)};
  View product = out.declare(
      sums_rows ? Shape{groups, left.extent(1), right.extent(-1)} : Shape{rows, right.extent(-1)}, result_type(call));
  out.write(axes, sums_rows ? element(product, grouped) : product({m, n}), Combine::Sum,
            kept({m, k}) * (sums_rows ? right({m, n}) : element(right, grouped)));
  return product;
}

}  // namespace

void add_contractions(Table& table) {
  table.add_single("dot_general", dot_general);
  table.add_single("conv_general_dilated", convolution, KernelKind::Convolution);
  table.add_single("ragged_dot", ragged_dot);
}

}  // namespace solbound::lax
