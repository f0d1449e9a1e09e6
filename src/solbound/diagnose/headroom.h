#pragma once

#include <optional>
#include <string>
#include <vector>

#include "solbound/bounds/bounds.h"
#include "solbound/diagnose/latency.h"

namespace solbound {

/// Timings of one workload.
struct Measurement {
  std::vector<Seconds> samples;
  /// The time of another implementation, to score against.
  std::optional<Seconds> baseline;
  /// solbound took the times, so the unit, the sizes and the synchronisation are beyond doubt.
  bool is_own = false;
  /// The time that stands for the samples, if not their median.
  std::optional<Seconds> typical;
};

/// A measurement against the bounds.
struct Headroom {
  Seconds time{};
  Latency latency;
  /// Why the time may have come out below the hard floor. Empty if it has not.
  std::vector<std::string> impossible_because;
  /// `cache_aware` over the time. An impossible time has none.
  std::optional<double> efficiency;
  /// 1 at `cache_aware`, and a half at the baseline.
  std::optional<double> score;
  /// How to read the figures.
  std::vector<std::string> notes;
  std::vector<std::string> warnings;

  bool is_impossible() const { return !impossible_because.empty(); }
};

Headroom find_headroom(const Bounds& bounds, const Device& device, Fp32Policy policy, const Measurement& measurement);

}  // namespace solbound
