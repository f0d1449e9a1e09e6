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

/// In seconds, of the products and of the external operands of contractions.
struct RunningTotal {
  double compute = 0;
  double memory = 0;
};

/// Up to each event of the critical path in the program's own order, which shows cheaply whether the limit changes.
std::vector<RunningTotal> running_totals(Dataflow& flow, const Roofline& roofline);
/// If not, `serial_phases` finds none.
bool gains_from_split(const std::vector<RunningTotal>& totals, const Roofline& roofline, double capacity);

/// Splits a program at a few events where the limit seems to change between arithmetic and memory. Gives the products
/// and the fetches that every schedule has between each two, so that their times add. Empty if no split would gain.
std::vector<SerialPhase> serial_phases(Dataflow& flow, DependenceChains& chains, const Refetches& refetches,
                                       const Roofline& roofline, double capacity);

}  // namespace solbound
