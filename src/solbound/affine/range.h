#pragma once

#include <vector>

#include "solbound/affine/index.h"

namespace solbound {

/// The integers from `low` to `high`, both included.
struct Range {
  Int low = 0;
  Int high = 0;

  bool empty() const { return high < low; }
  Wide size() const { return empty() ? 0 : Wide{high} - low + 1; }
  bool operator==(const Range&) const = default;
};

/// A range for each variable.
using Box = std::vector<Range>;

Box box_of(const Shape& shape);
Wide volume(const Box& box);
/// Contains every value that the index takes in the box, and maybe more.
Range range_of(const Index& index, const Box& box);
/// An index that is equal inside the box, with the divisions removed that the ranges decide.
Index simplify(const Index& index, const Box& box);

}  // namespace solbound
