#pragma once

#include <stdexcept>
#include <vector>

#include "solbound/ir/program.h"

namespace solbound {

/// A tensor as an operator sees it: a shape, and for each of its points an element of a Loop IR tensor.
/// A default view stands for an operand that was left out.
struct View {
  TensorId tensor = none;
  DType dtype = DType::F32;
  Shape shape;
  /// Over the view's own coordinates.
  Indices subscripts;

  explicit operator bool() const { return tensor != none; }
  int rank() const { return length(shape); }
  /// Counts from the end if negative. A scalar takes 0 and -1.
  int axis(Int position) const;
  Int extent(Int position) const { return shape.empty() ? 1 : shape[axis(position)]; }

  /// Throws an InputError unless the view is there and a point has as many coordinates.
  void require_axes(std::size_t coordinates) const;
  Scalar operator()(const Indices& point) const;
  /// The element at the trailing coordinates of `point`; axes of extent 1 repeat.
  Scalar broadcast(const Indices& point) const;
  /// That, or `absent` for an operand that was left out.
  Scalar broadcast_or(const Indices& point, double absent) const { return *this ? broadcast(point) : Scalar(absent); }

  /// The view of `extents` whose point p is this view's point `map(p)`.
  View mapped(Shape extents, const Indices& map) const;
  View reshaped(const Shape& extents) const;
  View permuted(const std::vector<int>& order) const;
  /// With one axis moved to another position.
  View moved(int from, int to) const;
  View sliced(int along, Int start, Int count, Int step = 1) const;
  View flipped(int along) const { return sliced(along, extent(along) - 1, extent(along), -1); }
  View selected(int along, Int position) const;
  View expanded(const Shape& extents) const;
  /// With leading axes of extent 1 added, up to a rank.
  View padded_to(int wanted) const;
};

Shape broadcast_shapes(const std::vector<View>& views);

template <class T>
std::vector<T> without(std::vector<T> items, int position) {
  if (position < 0 || position >= length(items)) throw std::out_of_range("without");
  items.erase(items.begin() + position);
  return items;
}

template <class T, class U>
std::vector<T> inserted(std::vector<T> items, int position, const U& item) {
  if (position < 0 || position > length(items)) throw std::out_of_range("inserted");
  items.insert(items.begin() + position, item);
  return items;
}

}  // namespace solbound
