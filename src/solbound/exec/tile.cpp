#include "solbound/exec/tile.h"

#include <algorithm>
#include <array>
#include <utility>

namespace solbound {
namespace {

bool is_within(const Index::Term& term, VariableMask mask) { return (variables(term) & ~mask) == 0; }

}  // namespace

Index direct_address(const Scalar& load, const Shape& shape, const Box& box) {
  Indices point;
  for (const Scalar& subscript : load.operands())
    point.push_back(subscript.op() == Op::IndexValue ? subscript.index() : 0);
  return simplify(flatten(point, shape), box);
}

Strip::Strip(const Box& box, std::vector<int> axes) : box_(box), axes_(std::move(axes)) {
  for (const int axis : axes_) {
    variables_ |= bit(axis);
    total_ = narrow(total_ * box[axis].size());
  }
}

void Strip::move_to(Int first, Int limit) {
  size_ = std::min(limit, total_ - first);
  const auto rank = static_cast<Int>(box_.size());
  coordinates_.resize(size_ * rank);
  Shape point(rank);
  for (int k = length(axes_) - 1; k >= 0; --k) {
    const auto extent = static_cast<Int>(box_[axes_[k]].size());
    point[axes_[k]] = box_[axes_[k]].low + (first % extent);
    first /= extent;
  }
  for (Int position = 0; position < size_; ++position) {
    std::ranges::copy(point, coordinates_.begin() + (position * rank));
    for (int k = length(axes_) - 1; k >= 0 && ++point[axes_[k]] > box_[axes_[k]].high; --k)
      point[axes_[k]] = box_[axes_[k]].low;
  }
}

void Strip::tabulate(const Index& index, std::vector<Int>& values) const {
  const Index own = index.filter([&](const Index::Term& term) { return is_within(term, variables_); });
  values.resize(size_);
  for (Int k = 0; k < size_; ++k)
    values[k] = own.evaluate(std::span(coordinates_).subspan(k * box_.size(), box_.size()));
}

void Strip::place(Int position, std::span<Int> point) const {
  for (const int axis : axes_) point[axis] = coordinates_[(position * box_.size()) + axis];
}

TileIndex::TileIndex(const Index& index, const Strip& rows, const Strip& columns)
    : index_(index),
      mixed_(index.filter([&](const Index::Term& term) {
        return !is_within(term, rows.variables()) && !is_within(term, columns.variables());
      })),
      rows_(&rows),
      columns_(&columns) {}

void TileIndex::update_columns() {
  columns_->tabulate(index_, column_values_);
  is_contiguous_ = mixed_.is_constant() && std::ranges::adjacent_find(column_values_, [](Int a, Int b) {
                                             return b != a + 1;
                                           }) == column_values_.end();
}

void TileIndex::row(Int position, std::vector<Int>& values) const {
  const Int base = index_.constant() + row_values_[position];
  values.resize(column_values_.size());
  std::ranges::transform(column_values_, values.begin(), [base](Int value) { return value + base; });
  if (mixed_.is_constant()) return;
  std::array<Int, max_axes> point{};
  rows_->place(position, point);
  for (int k = 0; k < length(values); ++k) {
    columns_->place(k, point);
    values[k] += mixed_.evaluate(point);
  }
}

Int TileIndex::contiguous_start(Int position) const {
  return is_contiguous_ ? index_.constant() + row_values_[position] + column_values_[0] : -1;
}

TileMask::TileMask(const Indices& guards, const Strip& rows, const Strip& columns) : columns_(&columns) {
  for (const Index& guard : guards) guards_.emplace_back(guard, rows, columns);
}

void TileMask::update_rows() {
  for (TileIndex& guard : guards_) guard.update_rows();
}

void TileMask::update_columns() {
  signs_.assign(columns_->size(), 0);
  for (TileIndex& guard : guards_) guard.update_columns();
}

const std::vector<Int>& TileMask::row(Int position) {
  for (std::size_t k = 0; k < guards_.size(); ++k) {
    guards_[k].row(position, k == 0 ? signs_ : scratch_);
    if (k > 0) std::ranges::transform(signs_, scratch_, signs_.begin(), std::bit_or());
  }
  return signs_;
}

}  // namespace solbound
