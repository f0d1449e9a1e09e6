#include "solbound/plan/system/demand.h"

#include <algorithm>
#include <cmath>

namespace solbound {

DemandPeak demand_peak(const std::vector<PeriodicWork>& works, bool blocking) {
  constexpr int most_windows = 10'000;
  double load = 0;
  double early = 0;
  double longest = 0;
  double horizon = 0;
  std::vector<double> next;
  for (const auto& [time, period, due] : works) {
    next.push_back(due);
    longest = std::max(longest, time);
    if (std::isinf(due)) continue;
    load += time / period;
    early += time / period * std::max(period - due, 0.0);
    horizon = std::max(horizon, due);
  }
  // The demand in a window t is at most load * t + early. A load above 1 fails by itself.
  if (blocking) early += longest;
  if (early > 0 && load <= 1) horizon = std::max(horizon, early / (1 - load));
  DemandPeak peak;
  double demand = 0;
  for (int windows = 0; !works.empty(); ++windows) {
    const auto first = std::ranges::min_element(next);
    const double window = *first;
    if (window > horizon || std::isinf(window)) break;
    if (windows == most_windows) return {peak.ratio, peak.window, false};
    demand += works[first - next.begin()].time;
    *first += works[first - next.begin()].period;
    double blocked = 0;
    for (const PeriodicWork& each : works) blocked = std::max(blocked, blocking && each.due > window ? each.time : 0);
    if ((demand + blocked) / window > peak.ratio) peak = {(demand + blocked) / window, window};
  }
  return peak;
}

DemandPeak gap_peak(const std::vector<PeriodicWork>& works) {
  DemandPeak peak;
  for (const PeriodicWork& urgent : works) {
    const double window = urgent.period + urgent.due;
    for (const PeriodicWork& other : works) {
      const double ratio = ((2 * urgent.time) + other.time) / window;
      if (&other != &urgent && ratio > peak.ratio) peak = {ratio, window};
    }
  }
  return peak;
}

}  // namespace solbound
