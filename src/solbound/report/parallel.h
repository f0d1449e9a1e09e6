#pragma once

#include <string>

#include "solbound/bounds/passes.h"
#include "solbound/plan/parallel/layout.h"

namespace solbound {

/// The report of docs/report.md with its `parallel` section. For one device, the plain report.
std::string parallel_report_json(const Pass& workload, const std::string& source, const Device& device,
                                 Fp32Policy policy, const ParallelLayout& layout);
std::string parallel_report_json(const Generation& generation, const std::string& source, const Device& device,
                                 Fp32Policy policy, const ParallelLayout& layout);

}  // namespace solbound
