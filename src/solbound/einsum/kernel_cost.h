#pragma once

#include <vector>

#include "solbound/einsum/simplify.h"
#include "solbound/einsum/usage.h"

namespace solbound {

/// By kernel, its cost as written: the fused cost of a program that holds it alone. A kernel in a loop pays for each
/// iteration. The costs belong to `store`, and equal kernels share one.
std::vector<const Cost*> kernel_costs(Context& context, const Program& program,
                                      const std::vector<Precision>& precisions, const std::vector<Usage>& usage,
                                      Memo<Cost>& store);

}  // namespace solbound
