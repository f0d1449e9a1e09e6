#include "solbound/lower/lax/table.h"

namespace solbound::lax {
namespace {

/// Where the points of a gather's result, or of a scatter's update, lie in the operand. For each axis of the operand:
/// `starts` has a tensor of the points' shape or None, `fixed` a start for the axes with None, `along` the point's
/// coordinate that is added or -1, and `room` the last start at which the slice fits.
class Slices {
 public:
  explicit Slices(Call call)
      : starts_(call.tensors("starts")),
        fixed_(call.integers("fixed")),
        along_(call.integers("along")),
        room_(call.integers("room")) {
    if (length(starts_) > max_rank) throw Unsupported("too many axes");
  }

  Position locate(const Indices& point, bool clamps = true) const {
    Position at;
    for (int k = 0; k < length(starts_); ++k) {
      const Index offset = (along_.at(k) < 0 ? 0 : point.at(along_.at(k))) + fixed_.at(k);
      if (!starts_[k] || room_.at(k) == 0) {
        at.emplace_back(offset);
        continue;
      }
      const Scalar start = clamps ? clamp(starts_[k](point), 0, real(room_.at(k))) : starts_[k](point);
      at.push_back(offset == 0 ? start : start + Scalar(offset));
    }
    return at;
  }

  /// `value` where the slice lies inside the operand, and else `otherwise`.
  Scalar if_inside(const Indices& point, Scalar value, double otherwise) const {
    for (int k = 0; k < length(starts_); ++k) {
      if (!starts_[k]) continue;
      const Scalar start = starts_[k](point);
      value = select(equal(start, clamp(start, 0, real(room_.at(k)))), value, otherwise);
    }
    return value;
  }

 private:
  Views starts_;
  Shape fixed_;
  Shape along_;
  Shape room_;
};

View gathered(Call call) {
  const Slices slices(call);
  const View table = call.out.whole(call.tensor("operand"));
  return call.out.define(call.integers("size"), table.dtype, [&](const Indices& p) {
    const Scalar found = element(table, slices.locate(p));
    return call.has("fill") ? slices.if_inside(p, found, call.number("fill")) : found;
  });
}

// The IR cannot skip an assignment, so one that would be dropped is taken not to occur.
View scattered(Call call) {
  const Slices slices(call);
  const Combine combine = combination(call);
  const bool drops = call.flag("drops");
  const View update = call.tensor("update");
  View target = call.destination("operand");
  scatter(
      call.out, target, update.shape,
      [&](const Indices& p) { return slices.locate(p, !drops || combine != Combine::Assign); }, combine,
      [&](const Indices& p) {
        return drops && combine != Combine::Assign ? slices.if_inside(p, update(p), identity(combine)) : update(p);
      });
  return target;
}

/// `operand`, a tensor or a number, with `update` in place of every `step`th element from `start` on.
View overlay(Call call) {
  const View update = call.tensor("update");
  const Shape start = call.integers("start");
  const Shape step = call.integers("step");
  View result = call.out.declare(call.integers("size"), update.dtype);
  // A view of the result, read from the same elements of the operand.
  const auto keep = [&](const View& region) {
    if (volume(region.shape) == 0 || (!call.is_tensor("operand") && call.number("operand") == 0)) return;
    call.out.assign(region, [&](const Indices& p) { return call.value("operand", substitute(region.subscripts, p)); });
  };
  View inner = result;
  update.require_axes(result.shape.size());
  for (int k = 0; k < update.rank(); ++k) {
    const Int count = update.extent(k);
    const Int end = start.at(k) + bounded_product(count - 1, step.at(k)) + 1;
    keep(inner.sliced(k, 0, start.at(k)));
    keep(inner.sliced(k, end, inner.extent(k) - end));
    const Index hole = Index::variable(k) * step.at(k) + Index::variable(inner.rank()) + start.at(k) + 1;
    keep(inner.mapped(join(with(inner.shape, k, count - 1), {step.at(k) - 1}),
                      with(variables_from(0, inner.rank()), k, hole)));
    inner = inner.sliced(k, start.at(k), count, step.at(k));
  }
  call.out.assign(inner, update);
  return result;
}

/// A stable sort by each key in turn, the least significant first.
Views sorted(Call call) {
  Views operands = call.tensors("operands");
  const int axis = operands.at(0).axis(call.integer("dim"));
  for (auto key = call.integer("keys") - 1; key >= 0; --key) {
    const View order = sort(call.out, operands.at(key), axis, operands.at(key).extent(axis), false)[1];
    for (View& each : operands)
      each = gather(call.out, each, each.shape, [&](const Indices& p) { return with(position(p), axis, order(p)); });
  }
  return operands;
}

}  // namespace

void add_indexing(Table& table) {
  table.add_single("gather", gathered);
  table.add_single("scatter", scattered);
  table.add_single("overlay", overlay);
  table.add("sort", sorted);
}

}  // namespace solbound::lax
