#pragma once

#include "solbound/einsum/graph.h"

namespace solbound {

/// Finds the work on weights alone that feeds work on inputs, which a runtime does once, when it loads a
/// model. Sets `is_precomputed`, and `is_stored` up to the cut through that work at which a run reads the fewest bytes.
/// Returns whether anything is stored; the graph then has no nodes for it, and needs its demand found again.
bool precompute_weights(Pool& pool, const Program& program, EinsumGraph& graph);

}  // namespace solbound
