#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "solbound/ir/program.h"

namespace solbound {

enum class Reason : std::uint8_t { Refetches, Statistic, Reuse };

/// Traffic beyond the compulsory, on the chains that end in some roots. Arguments on different roots add up.
struct Argument {
  Reason reason;
  int kernel;
  /// Also any other tensor that two arguments may not share.
  std::vector<TensorId> roots;
  // The bytes, at capacity S, are `constant + over_root / sqrt(S) - per_capacity * S`.
  double constant = 0;
  double over_root = 0;
  double per_capacity = 0;

  double bytes(double capacity) const {
    return std::max(constant + (over_root / std::sqrt(capacity)) - (per_capacity * capacity), 0.0);
  }
};

/// Traffic beyond the fused bound's that one argument proves.
struct Forced {
  Reason reason;
  /// `none` for refetches, which are of the whole program.
  int kernel;
  std::vector<TensorId> roots;
  Bytes bytes;
};

}  // namespace solbound
