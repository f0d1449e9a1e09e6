// Advice for a job on several devices. Each change is laid out in full, since the links and the stages decide what it
// saves.
#include <algorithm>

#include "solbound/diagnose/advice/advice.h"
#include "solbound/diagnose/advice/what_ifs.h"
#include "solbound/parallel/usual_layouts.h"
#include "solbound/support/interrupt.h"
#include "solbound/support/text.h"

namespace solbound {
namespace {

constexpr int most_layouts = 3;

struct TimedJob {
  Seconds floor;
  Seconds likely;
  bool fits;
  Int microbatches;
};

/// With all that has to change in the user's options.
Opportunity in_place_of(const LayoutOptions& given, const ParallelLayout& layout, Int accumulated) {
  Opportunity found{"layout", Alters::Algorithm, text("Lay the same {} devices out otherwise", layout.devices())};
  if (given.microbatches) found.change += ", with no --microbatches";
  if (!given.schedule.empty() && layout[Scheme::Pipeline] == 1) found.change += ", with no --schedule";
  found.option = "--parallel " + layout.written();
  if (layout.folded > 1) found.option += text(" --devices {}", layout.devices());
  if (accumulated > 1 || given.accumulate) found.option += text(" --accumulate {}", accumulated);
  return found;
}

class LayoutAdviser {
 public:
  LayoutAdviser(const Workload& workload, const Device& device, const AdviceOptions& options,
                const ParallelFloors& shared)
      : shareable_(workload),
        device_(device),
        options_(options),
        layout_(shared.job.layout),
        now_(timed(workload, shared.job)) {}

  Advice run(const Bounds& bounds, const LayoutOptions& sharing) {
    advice_ = {.time = options_.measured.value_or(now_.likely),
               .is_measured = options_.measured.has_value(),
               .is_estimated = has_estimate_terms(device_)};
    if (options_.measured) {
      advice_.needed = credits_needed(bounds.credits, now_.floor, bounds.hard_floor.time, advice_.time);
      if (advice_.is_estimated) add_tuning();
    }
    add_layouts(sharing);
    if (shareable_.first_pass().pass().is_training()) add_steps();
    for (const WhatIf& each : what_ifs_for(shareable_.first_pass().pass(), device_, options_)) {
      const Workload changed =
          shareable_.workload().with_passes([&](const Pass& pass) { return Pass(each.change(pass)); });
      ShareableWorkload other(changed);
      add(each.described, time_in(other, layout_, each.policy));
    }
    if (advice_.is_measured) advice_.stop = why_near_limit(advice_, now_.floor, options_);
    drop_small_savings(advice_, advice_.time, options_, &Opportunity::saving);
    advice_.notes.emplace_back(
        "For the kernels to fuse and the rewrites to make, run advise on one device with one microbatch as --batch.");
    return std::move(advice_);
  }

 private:
  static TimedJob timed(const Workload& workload, const SharedJob& job) {
    const SharedJob::Part all = job.timed(workload);
    return {all.floors.floor.time, all.estimate ? all.estimate->tuned.time : all.floors.expected.time, job.held.fits(),
            job.microbatches};
  }

  /// Nothing if the layout does not apply.
  std::optional<TimedJob> time_in(ShareableWorkload& workload, const ParallelLayout& layout, Fp32Policy policy) {
    check_interrupt();
    KeptProofs fresh;
    try {
      return timed(workload.workload(),
                   workload.share(device_, policy, layout, {&workload == &shareable_ ? &proofs_ : &fresh}));
    } catch (const InputError&) {
      return std::nullopt;
    }
  }

  /// A measured run is taken to gain the same share as the estimate does, down to the new floor.
  void add(Opportunity found, const std::optional<TimedJob>& changed) {
    if (!changed || (!changed->fits && found.alters != Alters::Results)) return;
    found.bound = "cache_aware";
    found.before = now_.floor;
    found.after = changed->floor;
    found.limit_gain = now_.floor - changed->floor;
    found.saving = advice_.time - std::max(advice_.time * (changed->likely / now_.likely), changed->floor);
    if (found.saving > advice_.time * 1e-9) advice_.opportunities.push_back(std::move(found));
  }

  void add_tuning() {
    if (advice_.time <= now_.likely * (1 + options_.near)) return;
    advice_.opportunities.push_back({.kind = "tuned_software",
                                     .change = "Fuse the kernels, launch them as a graph and overlap the exchanges",
                                     .bound = "measured",
                                     .before = advice_.time,
                                     .after = now_.likely,
                                     .saving = advice_.time - now_.likely});
  }

  void add_layouts(const LayoutOptions& sharing) {
    ShareablePass& first = shareable_.first_pass();
    const JobTraits job(first);
    const ParallelLayout step{.checkpoint = layout_.checkpoint, .schedule = layout_.schedule, .chunks = layout_.chunks};
    std::vector<Opportunity> earlier = std::exchange(advice_.opportunities, {});
    for (const ParallelLayout& usual : usual_layouts(layout_.devices(), job, step)) {
      ParallelLayout layout = connected(usual, sharing, device_);
      // A limit on one scheme describes where this layout's groups lie, which says nothing of another's.
      if (std::ranges::max(layout_.scheme_bandwidth) > 0 && layout.ways != layout_.ways) continue;
      choose_microbatches(layout, first, device_);
      if (layout.ways == layout_.ways && layout.microbatches == layout_.microbatches) continue;
      const std::optional<TimedJob> changed = time_in(shareable_, layout, options_.policy);
      if (changed) add(in_place_of(sharing, layout, job.is_training ? changed->microbatches : 1), changed);
    }
    std::ranges::stable_sort(advice_.opportunities, std::greater{}, &Opportunity::saving);
    advice_.opportunities.resize(std::min(length(advice_.opportunities), most_layouts));
    advice_.opportunities = join(std::move(earlier), advice_.opportunities);
  }

  void add_steps() {
    const auto add_step = [&](const char* kind, const char* change, const char* option, const ParallelLayout& layout) {
      add({.kind = kind, .alters = Alters::Algorithm, .change = change, .option = option},
          time_in(shareable_, layout, options_.policy));
    };
    ParallelLayout other = layout_;
    other.checkpoint = Checkpoint::None;
    if (layout_.checkpoint != Checkpoint::None)
      add_step("checkpoint", "Save the activations, and compute nothing again", "--checkpoint none", other);
    other.checkpoint = Checkpoint::Selective;
    if (layout_.checkpoint == Checkpoint::Full)
      add_step("checkpoint", "Save the results of products and attention", "--checkpoint selective", other);
    if (layout_[Scheme::Pipeline] == 1) return;
    other = layout_;
    std::tie(other.schedule, other.chunks) = std::pair(PipelineSchedule::ZeroBubble, 1);
    add_step("schedule", "Fill the pipeline's bubble with the gradients of weights", "--schedule zero-bubble", other);
    std::tie(other.schedule, other.chunks) = std::pair(PipelineSchedule::Interleaved, 2);
    add_step("schedule", "Give each stage two runs of layers", "--schedule interleaved=2", other);
  }

  ShareableWorkload shareable_;
  const Device& device_;
  const AdviceOptions& options_;
  ParallelLayout layout_;
  TimedJob now_;
  KeptProofs proofs_;
  Advice advice_;
};

}  // namespace

AdviceResult advise_layout(const Workload& workload, const Device& device, const AdviceOptions& options,
                           const LayoutOptions& sharing) {
  if (options.launch) fail("--launch applies to one device; on several, the kernels are taken to run as a graph");
  ParallelAnalysis found = analyze(workload, device, options.policy, read_parallel_layout(sharing, device));
  found.take_shared_bounds(workload, device, options.policy);
  AdviceResult result{.analysis = std::move(found.one), .parallel = std::move(found.parallel)};
  if (found.estimate) result.estimate = found.estimate->whole;
  check_advice_options(options, options.measured, result.analysis.bounds, device);
  if (const auto& shared = result.parallel)
    result.advice = LayoutAdviser(workload, device, options, *shared).run(result.analysis.bounds, sharing);
  return result;
}

}  // namespace solbound
