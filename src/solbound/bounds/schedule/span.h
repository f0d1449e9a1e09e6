#pragma once

#include <vector>

#include "solbound/affine/range.h"

namespace solbound {

/// How one coordinate follows a tile loop. With tiles of T, a multiple of `grain`, tile i needs the coordinates from
/// step * T * i + low up to step * T * (i + 1) + high, where step is `numerator / denominator`. With any other T, or
/// with no loop, it needs them all.
struct Span {
  int loop = -1;
  Int numerator = 1;
  Int denominator = 1;
  Int grain = 1;
  Int low = 0;
  Int high = 0;

  explicit operator bool() const { return loop >= 0; }
};

using Spans = std::vector<Span>;

/// Covers both.
Span joined(const Span& a, const Span& b);
/// Of a subscript, from those of the axes.
Span span_of(const Index& subscript, const Spans& axes, const Box& box);
/// Of the axes whose iterations write into the spans of a target.
Spans axis_spans(const Indices& target, const Spans& coordinates, const Box& box);

}  // namespace solbound
