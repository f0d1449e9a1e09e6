#include "solbound/einsum/mask_pattern.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "solbound/support/interrupt.h"

namespace solbound {
namespace {

/// Set algebra takes time that grows with the cube of this.
constexpr int most_mask_pieces = 400;
constexpr Int coarse_row_groups = 32;
constexpr int coarse_runs = 4;
constexpr Int rearranged_row_groups = 8;
/// A shorter axis, such as that of a filter's taps, says too little about a density.
constexpr Int least_rearranged_extent = 16;

/// The elements of a mask, without the axes along which they repeat.
class MaskGrid {
 public:
  explicit MaskGrid(const Mask& mask) : kinds_(mask.kinds), box_(mask.box) {
    Shape shape;
    for (int axis = 0; axis < length(box_); ++axis) {
      shape.push_back(extent(axis));
      if (shape.back() > 1) axes.push_back(axis);
    }
    strides_ = dense_strides(shape);
    for (const int axis : std::vector(axes)) {
      std::vector<int> others = axes;
      std::erase(others, axis);
      const auto repeats = [&](Int start) {
        for (Int k = 1; k < extent(axis); ++k) {
          if (at(start, axis, k) != kinds_[start]) return false;
        }
        return true;
      };
      if (all_of(others, 0, repeats)) axes = std::move(others);
    }
  }

  /// Those along which the elements vary.
  std::vector<int> axes;

  const Box& box() const { return box_; }
  Int extent(int axis) const { return axis == none ? 1 : narrow(box_[axis].size()); }
  Int address(Int start, int axis, Int position) const {
    return axis == none ? start : start + (position * strides_[axis]);
  }
  bool at(Int address) const { return kinds_[address]; }
  bool at(Int start, int axis, Int position) const { return kinds_[address(start, axis, position)]; }

  /// Whether `holds` for the address of each point that `along` spans from `start`.
  template <class Test>
  bool all_of(std::span<const int> along, Int start, const Test& holds) const {
    if (along.empty()) return holds(start);
    for (Int k = 0; k < extent(along[0]); ++k) {
      if (!all_of(along.subspan(1), address(start, along[0], k), holds)) return false;
    }
    return true;
  }

  /// The box, narrowed to the positions from `first` up to `end` of an axis.
  Box narrowed(Box box, int axis, Int first, Int end) const {
    if (axis != none) box[axis] = {box_[axis].low + first, box_[axis].low + end - 1};
    return box;
  }

 private:
  const std::vector<bool>& kinds_;
  Shape strides_;
  Box box_;
};

/// Covers a grid with trapezoids: runs of one kind in consecutive rows, whose ends move by a constant step.
class Trapezoids {
 public:
  explicit Trapezoids(const MaskGrid& grid) : grid_(grid) {}

  /// False if there are too many.
  bool cover(std::span<const int> axes, Int start, const Box& box) {
    if (axes.size() <= 2)
      return cover_matrix(axes.size() == 2 ? axes[0] : none, axes.empty() ? none : axes.back(), start, box);
    for (Int first = 0, end = 1; first < grid_.extent(axes[0]); first = end++) {
      const Int slice = grid_.address(start, axes[0], first);
      const auto is_same = [&](Int address) { return grid_.at(address) == grid_.at(address, axes[0], end - first); };
      while (end < grid_.extent(axes[0]) && grid_.all_of(axes.subspan(1), slice, is_same)) ++end;
      if (!cover(axes.subspan(1), slice, grid_.narrowed(box, axes[0], first, end))) return false;
    }
    return true;
  }

  /// By kind.
  std::array<std::vector<System>, 2> pieces;

 private:
  struct Trapezoid {
    bool kind;
    Int first_row;
    /// The run in the first row, from its first column to its last.
    Range run;
    Int rows = 1;
    Range slope{};

    Range run_in(Int row) const { return {run.low + (row * slope.low), run.high + (row * slope.high)}; }
    /// Takes a run of the next row, if that continues it. A steep edge is taken for a step.
    bool extend(bool next_kind, Range next) {
      const Range step{next.low - run.low, next.high - run.high};
      if (next_kind != kind ||
          (rows > 1 ? next != run_in(rows) : std::max(std::abs(step.low), std::abs(step.high)) > 1))
        return false;
      if (rows++ == 1) slope = step;
      return true;
    }
  };

  bool cover_matrix(int rows, int columns, Int start, const Box& box) {
    std::vector<Trapezoid> open;
    for (Int row = 0; row <= grid_.extent(rows); ++row) {
      check_interrupt();
      std::vector<Trapezoid> continued;
      const Int address = grid_.address(start, rows, row);
      for (Int first = 0, end = 1; row < grid_.extent(rows) && first < grid_.extent(columns); first = end++) {
        const bool kind = grid_.at(address, columns, first);
        while (end < grid_.extent(columns) && grid_.at(address, columns, end) == kind) ++end;
        auto found = open.begin();
        while (found != open.end() && !found->extend(kind, {first, end - 1})) ++found;
        continued.push_back(found != open.end() ? *found : Trapezoid{kind, row, {first, end - 1}});
        if (found != open.end()) open.erase(found);
        if (length(pieces[0]) + length(pieces[1]) + length(continued) > most_mask_pieces) return false;
      }
      for (const Trapezoid& ended : std::exchange(open, std::move(continued))) add(ended, rows, columns, box);
    }
    return true;
  }

  void add(const Trapezoid& shape, int rows, int columns, const Box& box) {
    const Range last = shape.run_in(shape.rows - 1);
    System piece{grid_.narrowed(grid_.narrowed(box, rows, shape.first_row, shape.first_row + shape.rows), columns,
                                std::min(shape.run.low, last.low), std::max(shape.run.high, last.high) + 1),
                 {}};
    if (shape.slope != Range{}) {
      const Index row = Index::variable(rows) - piece.box[rows].low;
      const Index column = Index::variable(columns) - grid_.box()[columns].low;
      piece.guards = {column - shape.run.low - row * shape.slope.low, shape.run.high + row * shape.slope.high - column};
    }
    pieces[static_cast<int>(shape.kind)].push_back(std::move(piece));
  }

  const MaskGrid& grid_;
};

std::vector<Known> known_kinds(Pool& pool, const Mask& mask, std::array<Set, 2> regions) {
  std::vector<Known> known;
  for (const int kind : {0, 1}) {
    if (const std::optional<double> value = mask.values[kind])
      known.push_back({pool.intern(std::move(regions[kind])), *value});
  }
  return known;
}

/// The last of the axes that is long, or else `otherwise`. It is taken out of them.
int take_long_axis(const MaskGrid& grid, std::vector<int>& axes, int otherwise) {
  int found = otherwise;
  for (const int axis : axes) found = grid.extent(axis) >= least_rearranged_extent ? axis : found;
  std::erase(axes, found);
  return found;
}

/// An irregular mask as rows and columns. A row has a line for each point of the other axes.
struct Matrix {
  explicit Matrix(const Mask& mask)
      : grid(mask),
        others(grid.axes),
        columns(take_long_axis(grid, others, others.empty() ? none : others.back())),
        rows(take_long_axis(grid, others, none)),
        width(grid.extent(columns)),
        height(grid.extent(rows)) {
    for (const int axis : others) lines *= grid.extent(axis);
  }

  /// The ones of each column within some rows. Those of each row are added to `by_row`.
  Shape count_ones(Int first, Int end, Shape& by_row) const {
    Shape by_column(width);
    for (Int row = first; row < end; ++row) {
      check_interrupt();
      Int& ones = by_row.emplace_back(0);
      grid.all_of(others, grid.address(0, rows, row), [&](Int start) {
        for (Int column = 0; column < width; ++column) {
          const Int one = Int{grid.at(start, columns, column)};
          ones += one;
          by_column[column] += one;
        }
        return true;
      });
    }
    return by_column;
  }

  Box block(Int first_row, Int end_row, Int first_column, Int end_column) const {
    return grid.narrowed(grid.narrowed(grid.box(), rows, first_row, end_row), columns, first_column, end_column);
  }

  MaskGrid grid;
  std::vector<int> others;
  int columns;
  int rows;
  Int width;
  Int height;
  Int lines = 1;
};

/// Builds a stand-in. The columns that hold both kinds come first, and only they are rearranged.
class Rearranger {
 public:
  Rearranger(const Mask& mask, bool prunes) : matrix_(mask) {
    const Shape by_column = matrix_.count_ones(0, matrix_.height, ones_);
    const Int full = std::ranges::count(by_column, matrix_.height * matrix_.lines);
    mixed_ = matrix_.width - full - std::ranges::count(by_column, 0);
    for (Int& ones : ones_) ones -= full * matrix_.lines;
    mixed_rows_ = std::ranges::count_if(ones_, [&](Int ones) { return ones != 0 && ones != mixed_ * matrix_.lines; });
    if (prunes && matrix_.lines > 1 && mixed_rows_ > 0) least_run_ = ceil_div(mixed_, mixed_rows_);
    add(1, matrix_.block(0, matrix_.height, mixed_, mixed_ + full));
    add(0, matrix_.block(0, matrix_.height, mixed_ + full, matrix_.width));
    // The first and the last row are often read alone, so they keep their own counts.
    const Int inner = std::max<Int>(matrix_.height - 2, 0);
    const Int groups = std::min(inner, rearranged_row_groups);
    add_group(0, 1);
    for (Int group = 0; group < groups; ++group)
      add_group(1 + (group * inner / groups), 1 + ((group + 1) * inner / groups));
    if (matrix_.height > 1) add_group(matrix_.height - 1, matrix_.height);
  }

  /// By kind.
  std::array<Set, 2> regions;

 private:
  void add(int kind, const Box& box, Indices guards = {}) {
    if (std::ranges::all_of(box, [](const Range& range) { return range.low <= range.high; }))
      regions[kind] = regions[kind] | Set(box, std::move(guards));
  }

  void add_group(Int first, Int end) {
    const auto group = std::span(ones_).subspan(first, end - first);
    const Int empty = std::ranges::count(group, 0);
    const Int full = mixed_ == 0 ? 0 : std::ranges::count(group, mixed_ * matrix_.lines);
    const Int rows = end - first - empty - full;
    const Int ones =
        std::max((std::reduce(group.begin(), group.end()) / matrix_.lines) - (full * mixed_), rows * least_run_);
    const Int each = rows == 0 ? 0 : ones / rows;
    const Int longer = ones - (each * rows);
    for (const auto& [count, run] : {std::pair{longer, each + 1}, {rows - longer, each}, {empty, 0}, {full, mixed_}}) {
      if (count > 0) add_band(first, first + count, run);
      first += count;
    }
  }

  /// Each row gets a run of ones, which wraps around. Runs start further along from row to row, or from band to band
  /// if that is enough for every column to have both kinds.
  void add_band(Int first, Int end, Int run) {
    const Box box = matrix_.block(first, end, 0, mixed_);
    if (run == 0 || run == mixed_) return add(static_cast<int>(run > 0), box);
    const Int step = ceil_div(mixed_, mixed_rows_);
    const Int shortest = std::min(run, mixed_ - run);
    const bool slopes = end - first > 1 && shortest * rearranged_row_groups < mixed_;
    const Int start = next_start_;
    if (!slopes) {
      for (const Int low : {start - mixed_, start, start + mixed_}) {
        add(1, matrix_.block(first, end, std::max<Int>(low, 0), std::min(low + run, mixed_)));
        add(0, matrix_.block(first, end, std::max<Int>(low + run, 0), std::min(low + mixed_, mixed_)));
      }
      next_start_ = (start + shortest) % mixed_;
      return;
    }
    const Int slope = std::min(step, shortest);
    // One turn around the columns is enough. The rows after it need no slope.
    const Int sloped = std::min(end - first, ceil_div(mixed_, slope));
    const Index row = Index::variable(matrix_.rows) - box[matrix_.rows].low;
    const Index column = Index::variable(matrix_.columns) - box[matrix_.columns].low - start;
    for (const auto& [part, along] : {std::pair{matrix_.block(first, first + sloped, 0, mixed_), column - row * slope},
                                      {matrix_.block(first + sloped, end, 0, mixed_), column}}) {
      for (Int turn = -2; turn <= 0; ++turn) {
        const Index position = along - turn * mixed_;
        add(1, part, {position, run - 1 - position});
        add(0, part, {position - run, mixed_ - 1 - position});
      }
    }
    next_start_ = (start + (sloped * slope)) % mixed_;
  }

  Matrix matrix_;
  /// By row, within the mixed columns.
  Shape ones_;
  Int mixed_ = 0;
  Int mixed_rows_ = 0;
  Int least_run_ = 0;
  Int next_start_ = 0;
};

}  // namespace

void MaskReader::Split::add(double value, bool is_shown) {
  kinds.push_back(is_shown);
  if (!is_shown) return;
  shows_several = shows_several || value != shown.value_or(value);
  shown = value;
}

void MaskReader::add(const std::vector<double>& values) {
  for (const double value : values) {
    const bool is_fill = value <= mask_fill;
    if (is_fill && !has_fill_) {
      by_fill_.kinds.assign(by_zero_.kinds.size(), true);
      const bool has_zeros = std::ranges::find(by_zero_.kinds, false) != by_zero_.kinds.end();
      by_fill_.shown = has_zeros ? 0 : by_zero_.shown;
      by_fill_.shows_several = by_zero_.shows_several || (has_zeros && by_zero_.shown);
    }
    has_fill_ = has_fill_ || is_fill;
    has_finite_fill_ = has_finite_fill_ || (is_fill && value != -infinity);
    if (has_fill_) {
      by_fill_.add(value, !is_fill);
    } else {
      by_zero_.add(value, value != 0);
    }
  }
}

std::optional<Mask> MaskReader::mask(Box box) && {
  Split& split = has_fill_ ? by_fill_ : by_zero_;
  if (!has_fill_ && split.shows_several) return std::nullopt;
  // A fill of every element is a number, as it is where statements are followed.
  if (has_finite_fill_ && !split.shown) return std::nullopt;
  return Mask{std::move(box),
              std::move(split.kinds),
              {has_fill_ ? -infinity : 0, split.shows_several ? std::nullopt : split.shown},
              has_finite_fill_};
}

std::optional<std::vector<Known>> exact_pattern(Pool& pool, const Mask& mask) {
  const MaskGrid grid(mask);
  Trapezoids found(grid);
  if (!found.cover(grid.axes, 0, mask.box)) return std::nullopt;
  std::array<Set, 2> regions;
  for (const int kind : {0, 1}) {
    for (const System& piece : found.pieces[kind]) regions[kind] = regions[kind] | Set(piece.box, piece.guards);
    if (!regions[kind].exact()) return std::nullopt;
  }
  return known_kinds(pool, mask, std::move(regions));
}

std::vector<Known> coarse_pattern(Pool& pool, const Mask& mask) {
  constexpr int lost = 2;
  struct Run {
    int kind;
    Int first;
    Int end;
  };
  const Matrix matrix(mask);
  const Int groups = std::min(matrix.height, coarse_row_groups);
  std::array<Set, 3> regions;
  for (Int group = 0; group < groups; ++group) {
    const Int first = group * matrix.height / groups;
    const Int end = (group + 1) * matrix.height / groups;
    Shape by_row;
    const Shape ones = matrix.count_ones(first, end, by_row);
    std::vector<Run> runs;
    for (Int column = 0; column < matrix.width; ++column) {
      if (ones[column] != 0 && ones[column] != (end - first) * matrix.lines) continue;
      const int kind = static_cast<int>(ones[column] != 0);
      if (runs.empty() || runs.back().kind != kind || runs.back().end != column) runs.push_back({kind, column, column});
      ++runs.back().end;
    }
    // Short runs cost as much to follow as long ones.
    std::erase_if(runs, [&](const Run& run) { return (run.end - run.first) * coarse_row_groups < matrix.width; });
    std::ranges::stable_sort(runs, {}, [](const Run& run) { return run.first - run.end; });
    runs.resize(std::min(length(runs), coarse_runs));
    Set rest(matrix.block(first, end, 0, matrix.width));
    for (const Run& run : runs) {
      const Set piece(matrix.block(first, end, run.first, run.end));
      regions[run.kind] = regions[run.kind] | piece;
      rest = rest - piece;
    }
    regions[lost] = regions[lost] | rest;
  }
  std::vector<Known> known = known_kinds(pool, mask, {regions[0], regions[1]});
  known.push_back({.region = pool.intern(regions[lost]), .is_lost = true});
  return known;
}

std::vector<Known> rearranged_pattern(Pool& pool, const Mask& mask, bool prunes) {
  return known_kinds(pool, mask, Rearranger(mask, prunes).regions);
}

bool reaches_further(const std::vector<Known>& stand_in, const Mask& mask) {
  const Matrix matrix(mask);
  const MaskGrid& grid = matrix.grid;
  for (const auto& [kept, across] : {std::pair{matrix.rows, matrix.columns}, {matrix.columns, matrix.rows}}) {
    if (across == none) continue;
    const std::vector<int> axes = kept == none ? matrix.others : join(matrix.others, {kept});
    Indices variables;
    for (const int axis : axes) variables.push_back(Index::variable(axis));
    for (int kind = 0; kind < length(stand_in); ++kind) {
      Wide reached = 0;
      grid.all_of(axes, 0, [&](Int start) {
        Int position = 0;
        while (position < grid.extent(across) && grid.at(start, across, position) != (kind == 1)) ++position;
        reached += Wide{position < grid.extent(across)};
        return true;
      });
      if (stand_in[kind].region != nullptr && stand_in[kind].region->image(variables).size() > reached) return true;
    }
  }
  return false;
}

std::vector<Known> position_pattern(Pool& pool, const std::vector<double>& values, const Shape& shape, int most_runs) {
  if (values.empty() || !std::ranges::all_of(values, [](double value) { return std::abs(value) < 0x1p24; })) return {};
  const Int count = std::ssize(values);
  const auto at = [&](Int k) { return static_cast<Int>(values[k]); };
  const Set whole(box_of(shape));
  const Index position = simplify(flatten(variables_from(0, length(shape)), shape), box_of(shape));
  const auto value_of = [](const Index& index) { return index.is_constant() ? real(index.constant()) : Scalar(index); };

  Int tread = 1;
  while (tread < count && at(tread) == at(0)) ++tread;
  const Int rise = tread < count ? at(tread) - at(0) : 0;
  Int fitted = 0;
  while (fitted < count && at(fitted) == at(0) + (fitted / tread * rise)) ++fitted;
  if (fitted == count) return {{pool.intern(whole), value_of(position / tread * rise + at(0))}};

  std::vector<Known> known;
  for (Int first = 0, end = 1; first < count; first = end++) {
    if (length(known) == most_runs) return {};
    const Int step = end < count ? at(end) - at(first) : 0;
    while (end < count && at(end) == at(end - 1) + step) ++end;
    known.push_back({pool.intern(whole.where({position - first, end - 1 - position})),
                     value_of((position - first) * step + at(first))});
  }
  return known;
}

}  // namespace solbound
