#pragma once

#include <optional>

#include "solbound/ir/program.h"

namespace solbound {

/// What runs on any data: the program without its conditional kernels and results. Nothing if it has none.
std::optional<Program> unconditional_part(const Program& program);

}  // namespace solbound
