#pragma once

#include "solbound/plan/parallel/layout.h"

namespace solbound {

/// What follows from sharing out the samples, which lie along the leading axis of the first input.
struct BatchSplit {
  Int samples = 1;
  /// By tensor, the elements that every sample needs. Never more than the true ones.
  std::vector<Region> common;
  /// The sums over the samples that the backward pass leaves.
  Collectives gradients;
};

BatchSplit split_batch(Dataflow& flow, const ParallelLayout& layout);

}  // namespace solbound
