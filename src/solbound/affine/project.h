#pragma once

#include <vector>

#include "solbound/affine/system.h"

namespace solbound {

struct Projection {
  /// These may overlap.
  std::vector<System> systems;
  /// False when some were left out: the union is then smaller than the true one, never larger.
  bool exact = true;
};

/// The values of the first `kept` variables for which the others have a solution.
Projection project(System system, int kept);

}  // namespace solbound
