#pragma once

#include <vector>

#include "solbound/bounds/proof/argument.h"
#include "solbound/bounds/proof/sweeps.h"

namespace solbound {

/// What finite on-chip storage forces on every schedule, at any capacity from `least_capacity` up.
/// docs/traffic.md has the arguments. `flow` must outlive it.
class TrafficProof {
 public:
  TrafficProof(Dataflow& flow, double least_capacity);

  /// Largest first. They add up.
  std::vector<Forced> forced(double capacity) const;

  Trails trails;
  Sweeps sweeps;

 private:
  std::vector<Argument> arguments_;
};

Bytes total(const std::vector<Forced>& forced);

}  // namespace solbound
