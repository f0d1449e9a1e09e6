#pragma once

#include <vector>

#include "solbound/diagnose/gap/activities.h"
#include "solbound/diagnose/gap/causes.h"

namespace solbound {

/// One call of an operator, with the kernels that it ran.
struct TimedCall {
  /// Positions in `Trace::host` and `TracedOperators::distinct`.
  int event = none;
  int op = none;
  /// Positions among the activities.
  std::vector<int> kernels;
  /// Null if it has none.
  const TracedOperator::Floors* bounds = nullptr;
  /// The union of its kernels, in the window or not.
  Seconds duration{};
  /// Sums over its kernels, as `Activity` has them.
  Seconds inside{};
  Seconds share{};
  Seconds overlapped{};
  /// How much of it lies in the window, from 0 to 1.
  double fraction = 0;
  /// Of a call with bounds: they add up to `share - bound()`, or to zero if that is negative.
  Causes causes;

  /// Whether it beat `cache_aware`, as a call can that finds its operands on the chip.
  bool is_credited() const { return duration < bounds->cache_aware.time; }
  bool is_at_best_case(const TracedOperator& of) const {
    return of.basis == TracedOperator::Basis::BestCase || (of.basis == TracedOperator::Basis::Likely && is_credited());
  }
  Seconds bound() const {
    return bounds == nullptr ? Seconds{} : (is_credited() ? bounds->hard_floor : bounds->cache_aware).time * fraction;
  }
};

/// `operators` must outlive the result.
std::vector<TimedCall> time_calls(const std::vector<Activity>& activities, const TracedOperators& operators);

/// Fills in the causes. Fusable traffic is estimated only if `estimates_fusion`.
void explain_calls(std::vector<TimedCall>& calls, const TracedOperators& operators, bool estimates_fusion);

/// The coarsest tick, up to a microsecond, that all the activities' durations are multiples of.
Seconds clock_resolution(const std::vector<Activity>& activities);

/// One for each operator that has a call below its hard floor, anywhere in the file.
std::vector<Violation> calls_below_floor(const std::vector<TimedCall>& calls, const TracedOperators& operators,
                                         Seconds resolution);

}  // namespace solbound
