#pragma once

#include <vector>

#include "solbound/bounds/summary.h"
#include "solbound/parallel/share.h"

namespace solbound {

/// What a job is, as far as that decides which layouts are worth trying.
struct JobTraits {
  explicit JobTraits(const ShareablePass& pass)
      : has_experts(pass.pass().experts().has_value()),
        is_training(pass.pass().is_training()),
        heads(pass.memory().heads) {}

  bool has_experts;
  bool is_training;
  AttentionHeads heads;
  /// If not, replicas that exchange nothing are left out, since each would be the same smaller layout.
  bool wants_copies = true;
};

/// The layouts that people use on so many devices. Each has the checkpoint and the schedule of `step`.
std::vector<ParallelLayout> usual_layouts(Int devices, JobTraits job, const ParallelLayout& step);
/// A trainer accumulates as little as its memory allows, and fills a pipeline with as many microbatches as it can.
void choose_microbatches(ParallelLayout& layout, ShareablePass& pass, const Device& device);
/// Why the usual engines and trainers refuse a layout.
std::vector<std::string> split_warnings(const MemoryKinds& kinds, const ParallelLayout& layout);
/// Those that have the links which the layout needs. A warning names the others. Throws an InputError if none has.
std::vector<std::size_t> linked_devices(const std::vector<Device>& devices, const LayoutOptions& sharing,
                                        Caveats& caveats);
/// Those of `--devices`, or else the powers of two up to `most`.
std::vector<Int> device_counts(const LayoutOptions& options, Int most);
/// The options' checkpoint, accumulation and schedule, on one device.
ParallelLayout step_of(LayoutOptions options);

}  // namespace solbound
