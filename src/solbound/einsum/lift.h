#pragma once

#include <vector>

#include "solbound/einsum/simplify.h"

namespace solbound {

/// The einsum graph of what `results` and the updates of external tensors need, and its fused cost.
/// The program's sizes must be bound. The graph points into `context`.
EinsumGraph lift(Context& context, const Program& program, const std::vector<Precision>& precisions,
                 const std::vector<Kept>& results);

}  // namespace solbound
