#pragma once

#include <string>

#include "element_graph.h"
#include "solbound/bounds/schedule/schedule.h"

namespace solbound::testing {

struct Simulated {
  /// Empty if every stage had its operands and fitted the space that it claims, and every result was computed.
  std::string fault;
  /// By stage: fetches under optimal replacement, and spills.
  std::vector<double> traffic;
  /// What the tiled stages fetch if each tile keeps nothing but what the one before it used.
  double tile_fetches = 0;
};

/// Runs a schedule element by element, going only by what `Stage` says of itself.
Simulated simulate(const ElementGraph& graph, const Schedule& schedule);

}  // namespace solbound::testing
