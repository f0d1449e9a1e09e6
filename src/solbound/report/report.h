#pragma once

#include <string>

#include "solbound/bounds/bounds.h"

namespace solbound {

inline constexpr int report_schema = 1;

/// The report of docs/report.md, in seconds and bytes. `source` names the workload.
std::string report_json(const Pass& workload, const std::string& source, const Device& device,
                        Fp32Policy policy = Fp32Policy::Tf32);
std::string report_json(const Generation& generation, const std::string& source, const Device& device,
                        Fp32Policy policy = Fp32Policy::Tf32);

/// Proven and attainable traffic against capacity, with the device's own among the points. `device` may be null.
std::string curve_json(const Pass& workload, const std::string& source, const Device* device,
                       const std::vector<std::string>& capacities);

/// A device with each figure in base units, and where it comes from.
std::string device_json(const Device& device);

}  // namespace solbound
