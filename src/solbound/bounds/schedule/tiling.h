#pragma once

#include <optional>
#include <vector>

#include "solbound/bounds/schedule/span.h"

namespace solbound {

/// A tile of a tensor that stays on chip until a loop that it follows moves on.
struct TileBuffer {
  Spans spans;
  Shape extents;
  double width;
  /// The bytes that one pass over all its tiles fetches, overlaps aside. Zero for what is computed on chip.
  double fetched = 0;
};

/// Nested tile loops around some buffers. The first `outer_loops` may be put in any order; the others stay inside.
struct TilingProblem {
  Shape extents;
  int outer_loops = 0;
  std::vector<TileBuffer> buffers;
  /// Bytes on chip beside the buffers, and bytes fetched whatever the tiles are.
  double reserved = 0;
  double streamed = 0;

  /// What it fetches if everything fits.
  double least_traffic() const;
};

struct Tiling {
  /// By loop. The last tile may be smaller.
  Shape tiles;
  /// The loops, outermost first.
  std::vector<int> order;
  double traffic = 0;
  double space = 0;
};

/// The tiling with the least traffic that the search finds, if any fits.
std::optional<Tiling> find_tiling(const TilingProblem& problem, double capacity);

}  // namespace solbound
