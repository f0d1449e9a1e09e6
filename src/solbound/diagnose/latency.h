#pragma once

#include <optional>
#include <vector>

#include "solbound/bounds/roofline.h"

namespace solbound {

/// The spread of repeated timings. Percentiles are interpolated between the two nearest samples.
struct Latency {
  Int samples = 0;
  Seconds least{};
  Seconds median{};
  Seconds mean{};
  Seconds p95{};
  Seconds p99{};
  Seconds most{};
  /// The standard deviation. One sample has none.
  std::optional<Seconds> jitter;
};

/// Throws an InputError unless there are samples, and all are finite and positive.
Latency summarise_latency(std::vector<Seconds> samples);

void describe(Fields& field, const Latency& latency);

}  // namespace solbound
