#pragma once

#include <functional>
#include <vector>

#include "solbound/ir/program.h"

namespace solbound {

/// Runs two lists of statements for some elements of `result`, on the same signed random operands. Returns how many
/// elements were compared, or 0 if one differs or if the runs would take too long or would not reach every operand.
///
/// The statements assign or sum, with direct subscripts, and the slot of a load is a tensor's id. An operand is zero
/// but for a few rows along each axis, so a run takes time by the lengths of the axes and not by their product.
int agreeing_samples(const std::vector<Nest>& original, const std::vector<Nest>& replacement, TensorId result,
                     const std::function<Shape(TensorId)>& shape_of);

}  // namespace solbound
