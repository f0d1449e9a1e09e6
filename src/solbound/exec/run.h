#pragma once

#include <vector>

#include "solbound/affine/system.h"
#include "solbound/exec/tile.h"

namespace solbound {

/// Runs any nest over a normalised domain, a row of points at a time. `buffers` are by slot.
void run_pointwise(const Nest& nest, const System& domain, const std::vector<Buffer>& buffers);
/// Runs `target += a * b` as matrix products. False, with nothing done, for a nest that does not suit them.
bool run_contraction(const Nest& nest, const System& domain, const std::vector<Buffer>& buffers);
void run_builtin(const Call& call, const std::vector<Buffer>& buffers);

}  // namespace solbound
