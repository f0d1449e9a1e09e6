#pragma once

#include <string>

#include "solbound/diagnose/gap/attribution.h"

namespace solbound {

/// The report of docs/traces.md. `source` names the file, and `device` is null if the hardware is not known.
std::string trace_json(const Trace& trace, const TracedOperators& operators, const std::string& source,
                       const Device* device, const GapOptions& options = {});

}  // namespace solbound
