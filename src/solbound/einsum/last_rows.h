#pragma once

#include <optional>

#include "solbound/ir/program.h"

namespace solbound {

/// A position that is data hides nothing outside the hard floor. So a gather from computed values is taken to pick
/// their last rows, which in a causal or recurrent model depend on all the others. Nothing if there is no such gather.
std::optional<Program> with_last_rows_picked(const Program& program);

}  // namespace solbound
