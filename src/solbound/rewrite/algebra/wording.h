#pragma once

#include <string>
#include <vector>

#include "solbound/rewrite/algebra/search.h"

namespace solbound {

/// By tensor, the kernel of each statement that writes it.
using WritingKernels = std::vector<std::vector<int>>;

/// What to change in order to take detours that go together.
std::string change_sentence(const std::vector<Detour>& detours, const Pass& pass, const WritingKernels& writers);

}  // namespace solbound
