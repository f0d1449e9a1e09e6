#pragma once

#include <functional>
#include <vector>

#include "solbound/diagnose/advice/opportunity.h"

namespace solbound {

/// A change that alters the results and keeps the kernels.
struct WhatIf {
  Opportunity described;
  std::function<Program(const Pass&)> change;
  Fp32Policy policy = Fp32Policy::Tf32;
};

/// Those that suit the device, and a workload that starts with this pass.
std::vector<WhatIf> what_ifs_for(const Pass& pass, const Device& device, const AdviceOptions& options);

}  // namespace solbound
