#pragma once

#include <optional>

#include "solbound/bounds/analysis.h"
#include "solbound/bounds/curve.h"
#include "solbound/parallel/training_run.h"

namespace solbound {

/// A workload that several equal devices share.
struct ParallelFloors {
  SharedJob job;
  /// The sum over the phases, with the microbatches of the first.
  SharedFloors all;
  std::optional<double> speedup;
  struct Tokens {
    TokenFloors floors;
    SharedBound prefill;
    SharedBound decoding;
  };
  std::optional<Tokens> generation;
  bool has_experts = false;
  std::optional<WholeEstimate> estimate;
};
void describe(Fields& field, const ParallelFloors& shared);

/// The result of `analyze`.
struct ParallelAnalysis {
  /// Its caveats are those of all the devices.
  Analysis one;
  /// Nothing for one device.
  std::optional<ParallelFloors> parallel;
  /// On one device.
  std::optional<WholeEstimate> estimate;
  std::optional<TrainingRun> training;

  /// On several devices, puts their bounds and their estimate in the place of one's.
  void take_shared_bounds(const Workload& workload, const Device& device, Fp32Policy policy);
};

ParallelAnalysis analyze(const Workload& workload, const Device& device, Fp32Policy policy,
                         const ParallelLayout& layout, const RunLength& length = {});
void describe(Fields& field, const ParallelAnalysis& analysis);

/// The curve of each device in a layout. `device` may be null if there is no layout.
Curve find_curve(const Workload& workload, const Device* device, const std::vector<Bytes>& further,
                 const LayoutOptions& sharing);

}  // namespace solbound
