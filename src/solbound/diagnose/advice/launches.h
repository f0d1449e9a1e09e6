#pragma once

#include <vector>

#include "solbound/bounds/roofline.h"

namespace solbound {

/// A program's kernels in the order in which the host launches them. The host runs ahead of the device, so a kernel
/// ends no sooner than its own launch, nor than its time after the one before.
class LaunchOrder {
 public:
  explicit LaunchOrder(const Program& program);

  struct Wait {
    /// How much longer the device takes than if the kernels up to its last wait were one graph.
    Seconds time{};
    /// The time of those kernels, or of the one launch if that is more.
    Seconds captured{};
    /// How many steps of the order they take up.
    int steps = 0;
    /// How long the device is idle in all. A graph's own launch can leave some of that.
    Seconds idle{};
  };

  /// `times` are by kernel, and one that takes no time is not launched. `launch` is the host's time for each.
  Wait wait(const std::vector<Seconds>& times, Seconds launch) const;
  /// The bound `launched`: the kernels' times and the idle time.
  Seconds time(const std::vector<Seconds>& times, Seconds launch) const;
  std::vector<int> kernels_before(const Wait& wait, const std::vector<Seconds>& times) const;

 private:
  struct Step {
    int kernel;
    double launches;
    /// The kernels of a loop take turns, so only the last one ends a run of launches.
    bool is_inside_loop;
  };
  std::vector<Step> steps_;
};

}  // namespace solbound
