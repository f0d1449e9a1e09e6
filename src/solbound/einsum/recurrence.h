#pragma once

#include <span>
#include <vector>

#include "solbound/einsum/graph.h"

namespace solbound {

/// If the nodes of a block feed each other in a cycle, sets their effects from the `demand` on their targets and
/// returns true. The effort does not depend on trip counts.
bool solve_recurrence(Pool& pool, std::span<Einsum> einsums, const std::vector<Region>& demand);

}  // namespace solbound
