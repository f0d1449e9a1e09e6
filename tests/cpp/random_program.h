#pragma once

#include <algorithm>
#include <vector>

#include "random_index.h"
#include "solbound/ir/builder.h"

namespace solbound::testing {

/// Small valid programs with windows, strides, divisions, guards, scans, updates and recurrences.
/// Each statement has a shift of its own in its body, so that none repeats another.
class RandomProgram {
 public:
  explicit RandomProgram(unsigned seed) : dice_(seed) {
    for (int k = 0; k < 2; ++k) readable_.push_back(builder_.add_tensor({make_type(DType::F32, shape()), Role::Input}));
    for (int left = 1 + dice_.below(4); left > 0; --left) {
      const int kind = dice_.below(8);
      if (kind == 0) add_update();
      if (kind == 1) add_recurrence();
      if (kind == 2) add_scan();
      if (kind > 2) add_nest(kind > 4);
    }
    for (int left = 1 + dice_.below(2); left > 0; --left) add_result(left == 1 ? readable_.back() : pick());
  }

  Program finish() { return builder_.finish(); }

 private:
  Shape shape() {
    return dice_.below(3) == 0 ? Shape{dice_.between(3, 12)} : Shape{dice_.between(2, 6), dice_.between(2, 6)};
  }
  Shape shape_of(TensorId tensor) const { return builder_.program().type(tensor).shape(); }
  TensorId pick() { return dice_.below(2) == 0 ? readable_.back() : readable_[dice_.below(length(readable_))]; }
  TensorId temp(const Shape& extents) { return builder_.add_tensor({make_type(DType::F32, extents)}); }

  Scalar element(TensorId tensor, Axes& axes) {
    const int rank = length(axes.list());
    Indices subscripts;
    for (const Int extent : shape_of(tensor)) {
      subscripts.push_back(dice_.below(2) == 0 ? Index::variable(dice_.below(rank)) + dice_.between(-1, 1)
                                               : dice_.index(rank, 1));
      if (dice_.below(2) == 0) subscripts.back() = subscripts.back() % extent;
      axes.within(subscripts.back(), extent);
    }
    return Scalar::load(tensor, subscripts);
  }

  /// Never zero, and never a plain copy.
  Scalar shifted(const Scalar& value) { return value + real(++shifts_); }

  void add_nest(bool contracts) {
    const TensorId target = temp(shape());
    Axes axes = builder_.axes();
    const Indices point = axes.parallel(shape_of(target));
    const bool reduces = contracts || dice_.below(2) == 0;
    if (reduces) axes.add(contracts ? AxisKind::Contract : AxisKind::Reduce, dice_.between(1, 4));
    if (dice_.below(3) == 0) axes.where(dice_.index(length(axes.list())) + 2);
    const Scalar left = element(pick(), axes);
    const Scalar right = element(pick(), axes);
    // The index value makes every product distinct.
    const Scalar every_axis(flatten(variables_from(0, length(axes.list())), Shape(axes.list().size(), 13)));
    const Scalar body = contracts ? left * shifted(right + call(Op::Sin, every_axis)) : shifted(left - right);
    builder_.add(axes, Scalar::load(target, point), reduces ? Combine::Sum : Combine::Assign, body);
    readable_.push_back(target);
  }

  void add_scan() {
    const TensorId target = temp({dice_.between(2, 4), dice_.between(2, 8)});
    Axes axes = builder_.axes();
    const Indices point{axes.parallel(shape_of(target)[0]), axes.add(AxisKind::Scan, shape_of(target)[1])};
    const Scalar value = element(pick(), axes);
    builder_.add(axes, Scalar::load(target, point), Combine::Sum, shifted(value));
    readable_.push_back(target);
  }

  void add_update() {
    const int position = dice_.below(length(readable_));
    const TensorId version = builder_.add_update(readable_[position]);
    Axes axes = builder_.axes();
    const Indices point = axes.parallel(shape_of(version));
    axes.where(dice_.index(length(point)));
    const Scalar value = element(pick(), axes);
    builder_.add(axes, Scalar::load(version, point), dice_.below(2) == 0 ? Combine::Assign : Combine::Sum,
                 shifted(value));
    readable_.erase(readable_.begin() + position);
    readable_.push_back(version);
  }

  void add_recurrence() {
    const Int steps = dice_.between(2, 14);
    const Int width = dice_.between(2, 4);
    const TensorId state = temp({steps + 1, width});
    Axes start = builder_.axes();
    const Index unit = start.parallel(width);
    builder_.add(start, Scalar::load(state, {0, unit}), Combine::Assign,
                 shifted(Scalar::load(readable_[0], Indices(shape_of(readable_[0]).size(), unit % 2))));
    const Index step = builder_.begin_loop(steps);
    Axes axes = builder_.axes();
    const Index lane = axes.parallel(width);
    const TensorId source = pick();
    Indices at;
    for (const Int extent : shape_of(source)) at.push_back(dice_.index(2, 0) % extent);
    const Scalar before = Scalar::load(state, {step, (lane + dice_.between(0, 1)) % width});
    builder_.add(axes, Scalar::load(state, {step + 1, lane}), Combine::Assign,
                 shifted(before + Scalar::load(source, at)));
    builder_.end_loop();
    readable_.push_back(state);
  }

  void add_result(TensorId tensor) {
    Result view{tensor, {}, {}};
    for (const Int extent : shape_of(tensor)) {
      const Int first = dice_.between(0, extent - 1) * dice_.below(2);
      const Int step = dice_.between(1, 2);
      view.subscripts.push_back(Index::variable(length(view.extents)) * step + first);
      view.extents.emplace_back(dice_.between(1, ceil_div(extent - first, step)));
    }
    builder_.add_result(std::move(view));
  }

  Dice dice_;
  ProgramBuilder builder_;
  std::vector<TensorId> readable_;
  Int shifts_ = 0;
};

}  // namespace solbound::testing
