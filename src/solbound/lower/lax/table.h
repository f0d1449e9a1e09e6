#pragma once

// The JAX primitives that no ATen operator stands for. The capture has put their axes in a fixed order, and `dtype`
// names the type of the result.
#include "solbound/lower/table.h"

namespace solbound::lax {

using Call = const Invocation&;

void add_elementwise(Table& table);
void add_contractions(Table& table);
void add_windows(Table& table);
void add_indexing(Table& table);

inline DType result_type(Call call) { return call.dtype("dtype", DType::F32); }
/// From the argument `combine`: add, mul, max or min. Anything else assigns.
Combine combination(Call call);

}  // namespace solbound::lax
