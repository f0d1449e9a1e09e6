#pragma once

#include "solbound/plan/system/checks.h"

namespace solbound {

inline constexpr Int most_placements = 100'000;

/// The product of the stages' options. Throws an InputError above `most_placements`.
Int count_placements(const SystemSpec& spec);

/// The placement whose highest ratio is least; among equals, that with the least sum of the chains' latencies.
StageChoices best_placement(const SystemSpec& spec);

/// The least of a figure over all placements. It must not shrink as more stages are placed.
double least_over_placements(const SystemSpec& spec, const std::function<double(const SystemJobs&)>& figure);

}  // namespace solbound
