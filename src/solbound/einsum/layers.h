#pragma once

#include <string_view>

#include "solbound/ir/program.h"

namespace solbound {

/// The outermost numbered module that a kernel ran in, like "model.layers.3" or "Block_0". Empty if there is none.
std::string_view layer_of(const Kernel& kernel);
/// The innermost one, like "stages.2.blocks.5".
std::string_view block_of(const Kernel& kernel);

}  // namespace solbound
