#pragma once

#include <optional>
#include <vector>

#include "solbound/bounds/bounds.h"
#include "solbound/diagnose/gap/activities.h"
#include "solbound/diagnose/gap/causes.h"

namespace solbound {

inline Seconds as_seconds(Nanoseconds time) { return Seconds(time / 1e9); }

/// An operator's bounds on a device.
struct OperatorBounds : Bounds {
  /// The hard floor without what the trace only suggests: its operands may all be views of the largest, and a fitted
  /// convolution may be dilated. A violation is a time below this.
  Bound certain;

  /// `pass` is that of `op`.
  OperatorBounds(const TracedOperator& op, const Pass& pass, const Device& device, Fp32Policy policy);
};

/// One call of an operator, with the kernels that it ran.
struct TimedCall {
  /// Positions in `Trace::host` and `TracedOperators::distinct`.
  int event = none;
  int op = none;
  /// Positions among the activities.
  std::vector<int> kernels;
  /// Null if it has none.
  const OperatorBounds* bounds = nullptr;
  /// The union of its kernels, in the window or not.
  Seconds duration{};
  /// Sums over its kernels, as `Activity` has them.
  Seconds inside{};
  Seconds share{};
  Seconds overlapped{};
  /// How much of it lies in the window, from 0 to 1.
  double fraction = 0;
  /// Of a call with bounds: they add up to `share - floor()`, or to zero if that is negative.
  Causes causes;

  Seconds floor() const { return bounds != nullptr ? bounds->hard_floor.time * fraction : Seconds{}; }
};

/// `bounds` lies beside the distinct operators and must outlive the result.
std::vector<TimedCall> time_calls(const std::vector<Activity>& activities, const TracedOperators& operators,
                                  const std::vector<std::optional<OperatorBounds>>& bounds);

/// Fills in the causes. Fusable traffic is estimated only if `estimates_fusion`.
void explain_calls(std::vector<TimedCall>& calls, const TracedOperators& operators, bool estimates_fusion);

/// The coarsest tick, up to a microsecond, that all the activities' durations are multiples of.
Seconds clock_resolution(const std::vector<Activity>& activities);

/// One for each operator that has a call below its hard floor, anywhere in the file.
std::vector<Violation> calls_below_floor(const std::vector<TimedCall>& calls, const TracedOperators& operators,
                                         Seconds resolution);

}  // namespace solbound
