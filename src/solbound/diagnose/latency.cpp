#include "solbound/diagnose/latency.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "solbound/support/text.h"

namespace solbound {

Latency summarise_latency(std::vector<Seconds> samples) {
  if (samples.empty()) fail("there are no latency samples");
  for (const Seconds each : samples) {
    if (!std::isfinite(each.count()) || each.count() <= 0)
      fail("a time must be a finite number greater than zero, not {} s", each.count());
  }
  std::ranges::sort(samples);
  const auto count = static_cast<double>(samples.size());
  const auto percentile = [&](double share) {
    const double place = share * (count - 1);
    const auto below = static_cast<std::size_t>(place);
    const Seconds above = samples[std::min(below + 1, samples.size() - 1)];
    return Seconds(std::lerp(samples[below].count(), above.count(), place - std::floor(place)));
  };
  const Seconds mean = std::accumulate(samples.begin(), samples.end(), Seconds{}) / count;
  double squares = 0;
  for (const Seconds each : samples) squares += std::pow((each - mean).count(), 2);
  return {.samples = std::ssize(samples),
          .least = samples.front(),
          .median = percentile(0.5),
          .mean = mean,
          .p95 = percentile(0.95),
          .p99 = percentile(0.99),
          .most = samples.back(),
          .jitter = count > 1 ? std::optional(Seconds(std::sqrt(squares / (count - 1)))) : std::nullopt};
}

void describe(Fields& field, const Latency& latency) {
  field("samples", latency.samples, "How many times were measured");
  field("min_seconds", latency.least, "The shortest");
  field("median_seconds", latency.median, "The median");
  field("mean_seconds", latency.mean, "The mean");
  field("p95_seconds", latency.p95, "The 95th percentile, interpolated");
  field("p99_seconds", latency.p99, "The 99th percentile, interpolated");
  field("max_seconds", latency.most, "The longest");
  field("jitter_seconds", latency.jitter, "The standard deviation. Null for one sample.");
}

}  // namespace solbound
