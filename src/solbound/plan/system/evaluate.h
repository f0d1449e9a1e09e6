#pragma once

#include "solbound/plan/system/result.h"

namespace solbound {

/// Stages take turns where the file leaves that open, unless that cannot work. `caveats` are those known so far.
SystemResult evaluate_system(const SystemSpec& spec, const Caveats& caveats);

}  // namespace solbound
