#pragma once

#include <optional>

#include "solbound/bounds/schedule/nodes.h"
#include "solbound/bounds/schedule/schedule.h"

namespace solbound {

/// The nodes from `first` up to `end` with no fusion, which serves for loops, scatters and the smallest capacities.
/// In a loop, the last two steps of its own tensors and as much as fits of what every step reads stay on chip.
std::optional<Stage> stepwise(const Nodes& nodes, int first, int end, double capacity);

}  // namespace solbound
