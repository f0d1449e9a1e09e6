#pragma once

#include <string>

#include "solbound/diagnose/power.h"

namespace solbound {

/// The `power` section of docs/power.md. `seconds` and `flops` are those of one inference.
std::string power_json(const PowerLog& log, std::optional<double> seconds, std::optional<double> flops);

}  // namespace solbound
