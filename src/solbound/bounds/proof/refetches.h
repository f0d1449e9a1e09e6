#pragma once

#include <vector>

#include "solbound/bounds/proof/chains.h"
#include "solbound/bounds/proof/intervals.h"
#include "solbound/bounds/proof/timeline.h"

namespace solbound {

/// The operands of a contraction that meet another value in each product, so that no part of them can be summed ahead.
std::vector<const Scalar*> irreducible_loads(Dataflow& flow, const Einsum& einsum);

/// Cuts between contractions that depend on each other and use the same data, as decoding and denoising use weights.
class Refetches {
 public:
  /// Is empty if the data that is used twice fits `least_capacity`.
  Refetches(Dataflow& flow, DependenceChains& chains, double least_capacity);

  double bytes(double capacity) const;
  /// Largest first.
  const std::vector<TensorId>& roots() const { return roots_; }
  /// Of the whole program, among the events that `choose_rows` gives for all of its visits.
  const std::vector<ReuseInterval>& intervals() const { return intervals_; }

 private:
  /// Equal runs of steps of a long loop. Before the first, nothing is known to have been fetched.
  struct Rounds {
    std::vector<ReuseInterval> first;
    std::vector<ReuseInterval> later;
    Int count;
  };

  void add_loop(Dataflow& flow, DependenceChains& chains, int first, int end, std::vector<bool>& is_free);

  std::vector<ReuseInterval> intervals_;
  std::vector<Rounds> loops_;
  std::vector<TensorId> roots_;
};

}  // namespace solbound
