#pragma once

#include <string>

#include "solbound/diagnose/advice/advice.h"

namespace solbound {

/// The fields of docs/advice.md. `trace` may be null; `step` is as `GapOptions` takes it.
std::string advice_json(const Pass& workload, const std::string& source, const Device& device,
                        const AdviceOptions& options, const Trace* trace = nullptr, const std::string& step = "");
/// The times are of the whole request, so a trace is refused.
std::string advice_json(const Generation& generation, const std::string& source, const Device& device,
                        const AdviceOptions& options, const Trace* trace = nullptr, const std::string& step = "");

}  // namespace solbound
