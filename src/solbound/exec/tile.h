#pragma once

#include <span>
#include <vector>

#include "solbound/ir/program.h"

namespace solbound {

/// A tensor's elements in row-major order. Every type is held as doubles, so integers are exact up to 2^53.
using Values = std::vector<double>;

/// A tensor as a running statement sees it.
struct Buffer {
  double* data;
  Shape shape;
  DType dtype;
};

/// Where a load's direct subscripts lead in row-major storage.
Index direct_address(const Scalar& load, const Shape& shape, const Box& box);

/// Consecutive points of some axes, in row-major order.
class Strip {
 public:
  Strip(const Box& box, std::vector<int> axes);

  Int total() const { return total_; }
  Int size() const { return size_; }
  VariableMask variables() const { return variables_; }
  /// Moves to `limit` points from `first`, or to as many as are left.
  void move_to(Int first, Int limit);
  /// The value at each point of the terms of `index` that use these axes alone.
  void tabulate(const Index& index, std::vector<Int>& values) const;
  /// Writes the coordinates of one point into `point`.
  void place(Int position, std::span<Int> point) const;

 private:
  Box box_;
  std::vector<int> axes_;
  VariableMask variables_ = 0;
  Int total_ = 1;
  Int size_ = 0;
  std::vector<Int> coordinates_;
};

/// An index over the rows and columns of a tile: a table for each, and a slow path for terms that mix them.
class TileIndex {
 public:
  TileIndex(const Index& index, const Strip& rows, const Strip& columns);

  void update_rows() { rows_->tabulate(index_, row_values_); }
  void update_columns();
  /// Sets `values` to the index along one row.
  void row(Int position, std::vector<Int>& values) const;
  /// The first value of a row along which the index rises in steps of one, or -1.
  Int contiguous_start(Int position) const;

 private:
  Index index_;
  Index mixed_;
  const Strip* rows_;
  const Strip* columns_;
  std::vector<Int> row_values_;
  std::vector<Int> column_values_;
  bool is_contiguous_ = false;
};

/// Which points of a tile's row pass some guards.
class TileMask {
 public:
  TileMask(const Indices& guards, const Strip& rows, const Strip& columns);

  bool is_trivial() const { return guards_.empty(); }
  void update_rows();
  void update_columns();
  /// Negative where a guard fails.
  const std::vector<Int>& row(Int position);

 private:
  std::vector<TileIndex> guards_;
  std::vector<Int> signs_;
  std::vector<Int> scratch_;
  const Strip* columns_;
};

}  // namespace solbound
