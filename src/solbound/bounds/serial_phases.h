#pragma once

#include <vector>

#include "solbound/bounds/proof/refetches.h"
#include "solbound/bounds/roofline.h"

namespace solbound {

struct SerialPhase {
  Cost cost;
  /// The same products, at the faster type of their factors.
  Work fastest;
};

/// Splits a program at a few events where the limit seems to change between arithmetic and memory. Gives the products
/// and the fetches that every schedule has between each two, so that their times add. Empty if no split would gain.
std::vector<SerialPhase> serial_phases(Dataflow& flow, DependenceChains& chains, const Refetches& refetches,
                                       const Roofline& roofline, double capacity);

}  // namespace solbound
