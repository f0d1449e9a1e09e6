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

/// The cost at one position among passes whose costs go evenly from `first` to `last`.
Cost cost_between(const Cost& first, const Cost& last, Int position, Int passes);

}  // namespace solbound
