#pragma once

#include "solbound/affine/system.h"

namespace solbound {

struct PointCount {
  Wide points = 0;
  /// False when counting was cut short. `points` is then never above the true value.
  bool exact = true;
};

/// Counts integer points in closed form: the effort does not grow with the extents.
PointCount count_points(const System& system);

}  // namespace solbound
