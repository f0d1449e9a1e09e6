#pragma once

#include <string>
#include <vector>

#include "solbound/rewrite/algebra/search.h"

namespace solbound {

/// What to change in order to take detours that go together. `writers` has the kernel that writes each tensor.
std::string change_sentence(const std::vector<Detour>& detours, const Workload& workload,
                            const std::vector<int>& writers);

}  // namespace solbound
