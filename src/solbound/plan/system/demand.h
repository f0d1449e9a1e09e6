#pragma once

#include <vector>

namespace solbound {

/// Work that arrives once a period. `due` counts from its arrival, and may be infinite.
struct PeriodicWork {
  double time;
  double period;
  double due;
};

struct DemandPeak {
  /// The most work that must be done within a window, over the window's length.
  double ratio = 0;
  double window = 0;
  /// False if the test stopped short of the longest window that could fail. It then errs downward.
  bool is_complete = true;
};

/// The processor-demand test. A ratio above 1 fails every schedule. With `blocking`, one job that is due later has just
/// started, as it may have under EDF without pre-emption; that fails only schedules that never idle on purpose.
DemandPeak demand_peak(const std::vector<PeriodicWork>& works, bool blocking = false);

/// Without pre-emption each job must fit between two runs of every other, however the processor is scheduled.
DemandPeak gap_peak(const std::vector<PeriodicWork>& works);

}  // namespace solbound
