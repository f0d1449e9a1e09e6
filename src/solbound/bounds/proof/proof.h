#pragma once

#include <vector>

#include "solbound/bounds/proof/argument.h"
#include "solbound/bounds/proof/refetches.h"

namespace solbound {

/// What finite on-chip storage forces on every schedule, at any capacity from `least_capacity` up.
/// docs/traffic.md has the arguments. `flow` must outlive it.
class TrafficProof {
 public:
  TrafficProof(Dataflow& flow, double least_capacity);

  /// Largest first. They add up.
  std::vector<Forced> forced(double capacity) const;

  DependenceChains chains;
  Refetches refetches;

 private:
  std::vector<Argument> arguments_;
};

Bytes total(const std::vector<Forced>& forced);

}  // namespace solbound
