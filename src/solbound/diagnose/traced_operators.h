#pragma once

#include <vector>

#include "solbound/diagnose/traced_operator.h"
#include "solbound/einsum/pass.h"
#include "solbound/trace/trace.h"

namespace solbound {

struct TracedOperators {
  std::vector<TracedOperator> distinct;
  /// By host event: a position in `distinct` if the event is a call that is bounded as a whole or cannot be bounded at
  /// all, else `none`. Such calls never nest, and an operator that does no work, such as a view, is none.
  std::vector<int> of_event;
  /// By host event, for an operator that has calls inside it and also does work of its own that has no bound: the
  /// position in `distinct` that stands for that work. Else `none`.
  std::vector<int> rest_of_event;
  std::vector<Assumption> assumptions;
};

/// Puts the recorded operators through the lowerings that captured ones take. `device` is null if it is not known.
TracedOperators find_traced_operators(const Trace& trace, const Device* device, Fp32Policy policy);

}  // namespace solbound
