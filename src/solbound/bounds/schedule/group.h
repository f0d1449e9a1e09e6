#pragma once

#include <set>
#include <vector>

#include "solbound/bounds/schedule/nodes.h"
#include "solbound/bounds/schedule/schedule.h"
#include "solbound/bounds/schedule/tiling.h"

namespace solbound {

/// A node with all that it needs of some earlier ones, to be computed tile by tile.
struct Group {
  /// In order; the sink is last.
  std::vector<int> members;
  /// The members of which every needed element gets computed, so that they could be stored on the way.
  std::vector<int> complete;
  std::vector<TileLoop> loops;
  TilingProblem problem;
  bool is_online = false;
};

/// Nodes before `first` come from memory, and so do the `stored` ones. So do the `wanted` statistics, unless they can
/// run beside the group's last sum. No node from `first` to `sink` may be in a cycle.
Group make_group(const Nodes& nodes, int sink, int first, const std::set<int>& stored,
                 const std::set<int>& wanted = {});

}  // namespace solbound
