#pragma once

#include <string>

#include "solbound/diagnose/headroom.h"

namespace solbound {

/// The workload's report, with the fields that docs/headroom.md adds.
std::string headroom_json(const Workload& workload, const std::string& source, const Device& device, Fp32Policy policy,
                          const Measurement& measurement);
/// The samples are times of the whole request: the prefill and every decode step.
std::string headroom_json(const Generation& generation, const std::string& source, const Device& device,
                          Fp32Policy policy, const Measurement& measurement);

}  // namespace solbound
