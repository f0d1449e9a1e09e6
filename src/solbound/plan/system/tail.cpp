#include "solbound/plan/system/tail.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "solbound/diagnose/latency.h"

namespace solbound {

std::optional<Seconds> estimate_worst_case(const std::vector<Seconds>& samples) {
  if (samples.size() < 100) return std::nullopt;
  const int block = static_cast<int>(std::sqrt(samples.size()));
  std::vector<Seconds> maxima;
  for (auto start = samples.begin(); samples.end() - start >= block; start += block)
    maxima.push_back(*std::max_element(start, start + block));
  const Latency spread = summarise_latency(maxima);
  const Seconds scale = spread.jitter.value_or(Seconds{}) * std::sqrt(6.0) / std::numbers::pi;
  const Seconds mode = spread.mean - (std::numbers::egamma * scale);
  return std::max(mode - (scale * std::log(-block * std::log1p(-worst_case_chance))), std::ranges::max(samples));
}

}  // namespace solbound
