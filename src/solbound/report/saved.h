#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "solbound/diagnose/baseline.h"

namespace solbound {

/// From the JSON of `analyze`, `headroom` or `trace`.
SavedResult read_saved_result(std::string_view json_text);

}  // namespace solbound
