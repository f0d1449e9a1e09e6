#pragma once

#include <array>
#include <optional>
#include <vector>

#include "solbound/einsum/known.h"

namespace solbound {

/// A tensor whose elements are of two kinds, of which one may hide work.
struct Mask {
  /// The part of the tensor that was read.
  Box box;
  /// The kind of each element there, in row-major order.
  std::vector<bool> kinds;
  /// The value of each kind. The second is none if there are several, as in a bias that is masked in places.
  std::array<std::optional<double>, 2> values;
  /// Whether a large negative number was taken for minus infinity.
  bool has_finite_fill = false;
};

/// Sorts the elements of a tensor into the kinds of a mask, as they come.
class MaskReader {
 public:
  void add(const std::vector<double>& values);
  /// Null unless the values are zero and one other, or some are a masking fill.
  std::optional<Mask> mask(Box box) &&;

 private:
  /// One way to tell the kinds apart.
  struct Split {
    std::vector<bool> kinds;
    std::optional<double> shown;
    bool shows_several = false;

    void add(double value, bool is_shown);
  };

  Split by_zero_;
  Split by_fill_;
  bool has_fill_ = false;
  bool has_finite_fill_ = false;
};

/// The elements of a mask as boxes and bands, unless that takes too many.
std::optional<std::vector<Known>> exact_pattern(Pool& pool, const Mask& mask);

/// The largest boxes of one kind in an irregular mask, where they truly are. The elements left over are lost.
std::vector<Known> coarse_pattern(Pool& pool, const Mask& mask);

/// A regular stand-in for an irregular mask. Each group of rows has as many elements of each kind as in the mask, and
/// as many rows and columns hold one kind only. One that `prunes` filters may get more ones, so that no channel which
/// some tap uses is cut off.
std::vector<Known> rearranged_pattern(Pool& pool, const Mask& mask, bool prunes);

/// Whether a kind is in more rows or columns of a stand-in than of its mask, counted for each sample and head.
bool reaches_further(const std::vector<Known>& stand_in, const Mask& mask);

/// Whole numbers as one staircase, or as at most `most_runs` runs that each have a constant step. Else empty.
std::vector<Known> position_pattern(Pool& pool, const std::vector<double>& values, const Shape& shape, int most_runs);

}  // namespace solbound
