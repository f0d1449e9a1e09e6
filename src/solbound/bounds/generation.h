#pragma once

#include <functional>
#include <vector>

#include "solbound/bounds/roofline.h"

namespace solbound {

/// Consecutive passes with the same kernels, whose costs change by the same amount from each pass to the next.
struct Stretch {
  Workload first;
  Workload last;
  Int passes = 1;

  /// Whether `pass`, analysed by itself, has the costs that the two ends give for its position.
  bool predicts(const Workload& pass, Int position) const;
};

/// A language model's answer to a prompt.
struct Generation {
  Int batch;
  Int prompt_tokens;
  Workload prefill;
  /// A pass for each further token.
  std::vector<Stretch> decode;
};

/// The time that a cost takes. Over a stretch it must be convex, as a roofline is.
using Price = std::function<Bound(const Cost&)>;

/// The sum over passes whose costs go evenly from `first` to `last`. The effort hardly depends on their number.
Bound sum_over_passes(const Price& price, const Cost& first, const Cost& last, Int passes);

}  // namespace solbound
