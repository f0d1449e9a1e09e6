#include "solbound/plan/device_count.h"

#include <algorithm>

#include "solbound/parallel/usual_layouts.h"
#include "solbound/support/interrupt.h"
#include "solbound/support/text.h"

namespace solbound {
namespace {

constexpr int most_ranked = 5;

/// A trainer takes checkpoints only if accumulating does not make the step fit.
ParallelLayout fitted_step(const ParallelLayout& given, const LayoutOptions& options, ShareablePass& pass,
                           const Device& device) {
  const auto with = [&](Checkpoint checkpoint) {
    ParallelLayout layout = given;
    layout.checkpoint = checkpoint;
    choose_microbatches(layout, pass, device);
    return layout;
  };
  if (!options.checkpoint.empty() || !pass.pass().is_training() || pass.memory().layers == 0)
    return with(given.checkpoint);
  for (const Checkpoint checkpoint : {Checkpoint::None, Checkpoint::Selective, Checkpoint::Full}) {
    ParallelLayout layout = with(checkpoint);
    const DeviceMemory held = memory_as_held(pass.memory(), layout, layout.microbatches.value_or(1), pass.samples());
    if (held.total() <= device.value_or("memory.capacity", infinity)) return layout;
  }
  return with(Checkpoint::None);
}

bool fits(const SharedJob& job) { return job.memory.least.real() <= job.memory.capacity.value_or(infinity); }

Seconds likely_time(const RankedLayout& each) {
  return each.times.estimate ? each.times.estimate->tuned.time : each.times.floors.expected.time;
}

}  // namespace

DeviceCount count_devices(ShareableWorkload& workload, const Device& device, Fp32Policy policy, Seconds target,
                          const LayoutOptions& options, Int most) {
  const ParallelLayout step = step_of(options);
  const std::vector<Int> counts = device_counts(options, std::min(most, options.most_linked(device)));
  DeviceCount found{.fewest = counts.front(), .most = counts.back()};
  bool has_tried = false;
  std::string refusal;
  for (const Int count : counts) {
    check_interrupt();
    found.layouts.clear();
    for (const ParallelLayout& usual : usual_layouts(count, JobTraits(workload.first_pass()), step)) {
      ParallelLayout layout = connected(usual, options, device);
      std::optional<SharedJob> job;
      try {
        // What is ruled out may not rest on the microbatches that a trainer would likely choose.
        job = workload.share(device, policy, layout, {.estimates = false});
        if (!found.least && fits(*job) && job->timed(workload.workload()).floors.hard_floor.time <= target)
          found.least = count;
        layout = fitted_step(layout, options, workload.first_pass(), device);
        if (layout.microbatches != usual.microbatches || layout.checkpoint != usual.checkpoint)
          job = workload.share(device, policy, layout, {.estimates = false});
      } catch (const InputError& error) {
        // The layout does not apply to this model or batch.
        if (refusal.empty()) refusal = text("{}: {}", layout.written(), error.what());
        continue;
      }
      has_tried = true;
      const SharedFloors floors = job->timed(workload.workload()).floors;
      if (!fits(*job) || (count != counts.back() && floors.expected.time > target)) continue;
      job = workload.share(device, policy, layout);
      found.layouts.push_back({layout, job->timed(workload.workload()), job->held});
    }
    std::ranges::stable_sort(found.layouts, {}, [](const RankedLayout& each) {
      return std::pair(!each.held.fits(), likely_time(each).count());
    });
    if (found.layouts.empty() || !found.layouts[0].held.fits() || likely_time(found.layouts[0]) > target) continue;
    found.likely = only_if(has_estimate_terms(device), count);
    break;
  }
  if (!has_tried) fail("none of the usual layouts of {} devices applies. For {}", found.most, refusal);
  found.layouts.resize(std::min(length(found.layouts), most_ranked));
  return found;
}

void describe(Fields& field, const DeviceCount& count) {
  field("least_devices", count.least,
        "The fewest on which a usual layout is not ruled out. Null if all that were tried are.");
  field("fewest_tried", count.fewest, "The fewest that the search tried");
  field("most_devices", count.most, "The most that the search would try");
  field("likely_devices", count.likely, "The fewest on which one likely fits and its tuned estimate meets the target");
  field.list("layouts", count.layouts, "The best on that many, or else on the most that were tried",
             [&](const RankedLayout& each) {
               field("devices", each.layout.devices(), "Their number");
               field("parallel", each.layout.written(), "As --parallel takes it");
               field("accumulate", each.layout.microbatches, "In training, as --accumulate takes it. Null for none.");
               field("checkpoint", word(each.layout.checkpoint, checkpoint_names), "As --checkpoint takes it");
               field("floor", each.times.floors.floor, "From cold chips");
               field("hard_floor_seconds", each.times.floors.hard_floor.time, "For any measurement");
               describe_estimate(field, each.times.estimate);
               field("held_memory", each.held, "Of the fullest device, as engines and trainers hold it");
             });
}

}  // namespace solbound
