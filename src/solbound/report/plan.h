#pragma once

#include <string>
#include <vector>

#include "solbound/plan/grid.h"
#include "solbound/plan/provision.h"

namespace solbound {

// The results of docs/planning.md. `source` names the workload.

std::string provision_json(const PlanSubject& subject, const std::string& source, const ProvisionTarget& target,
                           const std::vector<Device>& devices, Fp32Policy policy);

std::string comparison_json(const PlanSubject& subject, const std::string& source, const std::vector<Device>& devices,
                            Fp32Policy policy, NamedBound bound, const PriceList& prices);

std::string grid_json(const std::vector<SweepAxis>& axes, const SubjectAt& subject_at, const std::string& source,
                      const Device& device, Fp32Policy policy, NamedBound bound, bool locates_sizes);

}  // namespace solbound
