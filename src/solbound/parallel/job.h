#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "solbound/estimate/estimate.h"
#include "solbound/parallel/floor.h"

namespace solbound {

/// Collectives of one kind from one line of the source.
struct CollectiveRow {
  Scheme scheme = Scheme::Data;
  Pattern pattern = Pattern::Send;
  std::string kernel;
  Site site;
  Int calls = 0;
  double bytes = 0;
  LinkBytes least;
  LinkBytes expected;
};

/// A workload in a layout, on one kind of device.
struct SharedJob {
  struct Part {
    SharedFloors floors;
    std::optional<Estimate> estimate;
  };

  ParallelLayout layout;
  /// By phase.
  std::vector<Part> parts;
  /// Over all the phases, the heaviest first.
  std::vector<CollectiveRow> collectives;
  /// The mean over the devices.
  MemoryFit memory;
  DeviceMemory held;
  /// Those of the first phase that the tuned estimate and `held` are for.
  Int microbatches = 1;
  /// Why the usual engines refuse the layout.
  std::vector<std::string> warnings;

  /// The sum over the phases that the workload times, for one repeat.
  Part timed(const Workload& workload) const;
};
SharedJob::Part sum_of(std::span<const SharedJob::Part> parts);

struct ShareOptions {
  /// With these, the floors are raised to what is proven of all the devices as one, which takes far longer.
  KeptProofs* proofs = nullptr;
  bool estimates = true;
};

/// A workload with what layouts need to know of it, which serves any number of them. The workload must outlive it.
class ShareableWorkload {
 public:
  explicit ShareableWorkload(const Workload& workload);

  SharedJob share(const Device& device, Fp32Policy policy, const ParallelLayout& layout, ShareOptions options = {});
  const Workload& workload() const { return *workload_; }
  ShareablePass& first_pass() { return passes_.front(); }

 private:
  const Workload* workload_;
  /// For each phase its first pass, and its last if it has several.
  std::deque<ShareablePass> passes_;
  std::vector<PhaseKernels> kernels_;
};

/// The bounds of all the devices as one, with the job's floors as `cache_aware` and as the hard floor.
Bounds shared_bounds(const Workload& workload, const SharedJob& job, const Device& device, Fp32Policy policy,
                     FloorOptions options, KeptProofs& proofs);

/// What stands between a job and its devices: their memory, and what does not divide.
std::vector<std::string> fit_warnings(const SharedJob& job, const Device& device);

}  // namespace solbound
