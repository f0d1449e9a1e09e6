#include "solbound/bounds/passes.h"

#include <algorithm>

namespace solbound {
namespace {

/// The sum of an arithmetic series.
Bound series(const Bound& first, const Bound& last, Int terms) {
  Bound ends = first;
  ends += last;
  const auto whole = [&](Int both) { return narrow(Wide{both} * terms / 2); };
  const double times = static_cast<double>(terms) / 2;
  Bound sum{{checked_mul<Wide>(ends.macs.value, terms) / 2},
            {whole(ends.vector_ops.value)},
            {whole(ends.read.value)},
            {whole(ends.written.value)}};
  for (Seconds Bound::* each : bound_times) sum.*each = ends.*each * times;
  return sum;
}

/// A convex function that meets its chord at one inner point is straight.
Bound sum_between(const std::function<Bound(Int)>& at, Int low, Int high) {
  const Bound first = at(low);
  if (low == high) return first;
  const Bound last = at(high);
  const Int middle = low + ((high - low) / 2);
  const Bound inner = at(middle);
  const auto is_straight = [&](Seconds Bound::* side) {
    const double share = static_cast<double>(middle - low) / static_cast<double>(high - low);
    return first.*side + ((last.*side - first.*side) * share) <= inner.*side * (1 + 1e-12);
  };
  if (std::ranges::all_of(std::array{&Bound::time, &Bound::compute_time, &Bound::memory_time}, is_straight))
    return series(first, last, high - low + 1);
  return sum_between(at, low, middle) += sum_between(at, middle + 1, high);
}

/// A resource that is the busiest at both ends of a range is so throughout.
double sum_of_busiest(const BusyTimes& first, const BusyTimes& step, Int low, Int high) {
  const auto at = [&](Int pass) {
    BusyTimes times = first;
    for (std::size_t k = 0; k < times.size(); ++k) times[k] += step[k] * static_cast<double>(pass);
    return times;
  };
  const BusyTimes from = at(low);
  const BusyTimes to = at(high);
  const auto busiest = std::ranges::max_element(from) - from.begin();
  if (to[busiest] >= std::ranges::max(to))
    return (from[busiest] + to[busiest]) / 2 * static_cast<double>(high - low + 1);
  const Int middle = low + ((high - low) / 2);
  return sum_of_busiest(first, step, low, middle) + sum_of_busiest(first, step, middle + 1, high);
}

}  // namespace

Bound sum_over_passes(const CostFunction& time_of, const Cost& first, const Cost& last, Int passes) {
  if (passes == 1) return time_of(first);
  return sum_between([&](Int position) { return time_of(cost_between(first, last, position, passes)); }, 0, passes - 1);
}

Seconds time_over_passes(const Roofline& roofline, const Cost& first, const Cost& last, Int passes) {
  const BusyTimes from = roofline.busy_times(first);
  if (passes == 1) return Seconds(std::ranges::max(from));
  BusyTimes step = roofline.busy_times(last);
  for (std::size_t k = 0; k < step.size(); ++k) step[k] = (step[k] - from[k]) / static_cast<double>(passes - 1);
  return Seconds(sum_of_busiest(from, step, 0, passes - 1));
}

}  // namespace solbound
