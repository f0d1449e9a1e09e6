#pragma once

#include <vector>

#include "solbound/bounds/proof/argument.h"
#include "solbound/bounds/proof/chains.h"

namespace solbound {

/// Cuts at reductions: data that a statistic is taken of, and that is needed again once it is known. Each slice with a
/// statistic of its own may keep the whole capacity. Those that prove nothing at `least_capacity` may be left out.
std::vector<Argument> statistic_cuts(Dataflow& flow, DependenceChains& chains, double least_capacity);

}  // namespace solbound
