#pragma once

#include "solbound/einsum/pass.h"

namespace solbound {

/// Consecutive passes with the same kernels, whose costs change by the same amount from each pass to the next.
struct Phase {
  Pass first;
  Pass last;
  Int passes = 1;

  /// Whether `pass`, analysed by itself, has the costs that the two ends give for its position.
  bool predicts(const Pass& pass, Int position) const;
};

/// Whether they are equal, but for the rounding of sizes below a byte and of shared scales.
bool agree(Bytes a, Bytes b);
bool agree(const Cost& a, const Cost& b);

Int count_between(Int first, Int last, Int position, Int passes);
/// The cost at one position among passes whose costs go evenly from `first` to `last`.
Cost cost_between(const Cost& first, const Cost& last, Int position, Int passes);

}  // namespace solbound
