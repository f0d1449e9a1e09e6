#pragma once

#include <optional>
#include <string>
#include <vector>

#include "solbound/diagnose/recorded/operator_kind.h"
#include "solbound/einsum/pass.h"
#include "solbound/trace/trace.h"

namespace solbound {

/// An operator with its recorded arguments. Equal calls share one.
struct TracedOperator {
  std::string name;
  /// Like "bf16[141, 512], bf16[512, 2048]".
  std::string operands;
  OperatorKind kind = OperatorKind::Other;
  /// The one call alone. What the trace leaves open is taken at its least. Nothing if there is no bound.
  std::optional<Pass> pass;
  /// Without a pass, why.
  std::string reason;
  /// Whether the pass rests on a stride and padding that were fitted to its shapes, and so may be too large.
  bool is_fitted = false;
  /// Whether its kernels are known to do all the work that the pass states.
  bool is_as_written = false;
};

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

/// Puts the recorded operators through the lowerings that captured ones take.
TracedOperators find_traced_operators(const Trace& trace);

}  // namespace solbound
