#pragma once

#include "solbound/einsum/graph.h"

namespace solbound {

// Each lowers the `macs` of some nodes to what a known algorithm cannot go below, and leaves the graph's cost stale.

/// Where known zeros leave each sum one term, as in a product with a one-hot matrix, it is a look-up. A factor of
/// booleans only selects.
void drop_lone_products(EinsumGraph& graph);

/// Where both factors are one tensor, but for layout, casts and scales, `a * b` and `b * a` are one product.
void share_symmetric_products(EinsumGraph& graph);

/// A layer on gathered rows can be applied to the table instead, if that has fewer.
void multiply_before_gathers(EinsumGraph& graph);

/// Winograd's and Fourier's algorithms need one product for each position that is used and each pair of channels.
void convolve_fast(const Program& program, EinsumGraph& graph);

}  // namespace solbound
