#pragma once

#include <functional>
#include <vector>

#include "solbound/bounds/roofline.h"
#include "solbound/einsum/workload.h"

namespace solbound {

/// The time that a cost takes. Over a phase it must be convex, as a roofline is.
using CostFunction = std::function<Bound(const Cost&)>;

/// The sum over passes whose costs go evenly from `first` to `last`. The effort hardly depends on their number.
Bound sum_over_passes(const CostFunction& time_of, const Cost& first, const Cost& last, Int passes);

/// The `time` of that sum on the roofline of a cold chip, where each busy time goes evenly too. It allocates nothing.
Seconds time_over_passes(const Roofline& roofline, const Cost& first, const Cost& last, Int passes);

}  // namespace solbound
