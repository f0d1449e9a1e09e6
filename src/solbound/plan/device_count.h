#pragma once

#include <optional>
#include <vector>

#include "solbound/parallel/job.h"

namespace solbound {

struct RankedLayout {
  ParallelLayout layout;
  SharedJob::Part times;
  DeviceMemory held;
};

/// How many of one kind of device a target takes, in the usual layouts.
struct DeviceCount {
  Int fewest = 1;
  Int most = 1;
  /// The fewest on which some layout is ruled out neither by its hard floor nor by its memory.
  std::optional<Int> least;
  /// The fewest on which one likely fits and its tuned estimate meets the target.
  std::optional<Int> likely;
  /// On that many, or else on the last number tried: the best first.
  std::vector<RankedLayout> layouts;
};
void describe(Fields& field, const DeviceCount& count);

/// Tries `--devices`, or else numbers up to `most`.
DeviceCount count_devices(ShareableWorkload& workload, const Device& device, Fp32Policy policy, Seconds target,
                          const LayoutOptions& options, Int most);

}  // namespace solbound
