#pragma once

#include <optional>

#include "solbound/ir/program.h"

namespace solbound {

/// The program with each mask that is data hiding all that it can: one key stays visible in each row of a softmax, and
/// elsewhere one element. Nothing if it applies no such mask.
///
/// A mask is made from constants and the tensors of `find_mask_inputs`. It is applied by a select, by a product with
/// its zeros and ones, or by a sum with its large negative values. A test of computed values, as in a rectifier, is
/// none, unless `with_gates_as_inputs` has made it one.
std::optional<Program> with_data_masks_closed(const Program& program);

}  // namespace solbound
