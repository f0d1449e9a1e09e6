#pragma once

// Private to the library, as json.h is.
#include "solbound/diagnose/latency.h"
#include "solbound/report/json.h"

namespace solbound {

inline Json latency_json(const Latency& latency) {
  return {{"samples", latency.samples},
          {"min_seconds", latency.least.count()},
          {"median_seconds", latency.median.count()},
          {"mean_seconds", latency.mean.count()},
          {"p95_seconds", latency.p95.count()},
          {"p99_seconds", latency.p99.count()},
          {"max_seconds", latency.most.count()},
          {"jitter_seconds", latency.jitter ? Json(latency.jitter->count()) : Json()}};
}

}  // namespace solbound
