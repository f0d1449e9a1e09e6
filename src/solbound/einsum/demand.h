#pragma once

#include <vector>

#include "solbound/einsum/graph.h"

namespace solbound {

/// The backward half of the lift. From `results` and the updates of external tensors, finds the elements that each
/// tensor must supply and the effect of each node. Demand that is not exact is too small, never too large.
void propagate_demand(Pool& pool, const Program& program, const std::vector<Kept>& results, EinsumGraph& graph);

}  // namespace solbound
