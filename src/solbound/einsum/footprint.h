#pragma once

#include "solbound/ir/program.h"

namespace solbound {

/// The elements that a load or a target touches over some iterations.
///
/// Where a subscript is indirect the rows are unknown. The first rows stand in for them, as many as there are distinct
/// indices: this assumes that the indices differ, and can err upward. Of a table of experts, it is the fewest rows that
/// routing allows.
Set footprint(const Set& iterations, const Scalar& element, const TensorType& type);

/// The iterations of `domain` that write an element of `demand`. With an indirect target, those that do wherever the
/// indices point, which is never more than the true ones.
Set iterations_writing(const Set& domain, const Scalar& target, const Shape& shape, const Set& demand);

}  // namespace solbound
