#pragma once

#include <optional>
#include <vector>

#include "solbound/einsum/pass.h"

namespace solbound {

/// The least traffic at one capacity lies between the two.
struct CurvePoint {
  Bytes capacity;
  Bytes proven;
  /// Nothing if the search found no schedule.
  std::optional<Bytes> attainable;
  /// Whether an end stops falling steeply here, so that more capacity buys much less than before.
  bool is_proven_knee = false;
  bool is_attainable_knee = false;
};

/// At each power of two from 1 KiB up to 1 GiB, and on until both ends are the fused bytes; at the `further`
/// capacities; and at the knees.
std::vector<CurvePoint> traffic_curve(const Pass& workload, const std::vector<Bytes>& further = {});

}  // namespace solbound
