#include "solbound/parallel/analysis.h"

#include <algorithm>
#include <utility>

#include "solbound/support/text.h"

namespace solbound {
namespace {

/// As on one device, one with no stated capacity has no hard floor on memory.
ParallelFloors::Tokens shared_tokens(const TokenFloors& plain, const std::vector<SharedJob::Part>& by_phase,
                                     const Device& device) {
  const auto floor = device.on_chip_bytes() > 0 ? &SharedFloors::hard_floor : &SharedFloors::floor;
  SharedBound decoding;
  Seconds expected{};
  for (std::size_t k = 1; k < by_phase.size(); ++k) {
    decoding += by_phase[k].floors.*floor;
    if (plain.expected_decoding > Seconds{}) expected += by_phase[k].floors.expected.time;
  }
  return {{plain.request, plain.decode_steps, (by_phase[0].floors.*floor).time, decoding.time, expected},
          by_phase[0].floors.*floor,
          decoding};
}

std::optional<WholeEstimate> estimate_of(const Workload& workload, const SharedJob& job) {
  std::vector<Estimate> by_phase;
  for (const SharedJob::Part& each : job.parts) {
    if (!each.estimate) return std::nullopt;
    by_phase.push_back(*each.estimate);
  }
  return sum_of_estimates(workload, by_phase);
}

std::optional<WholeEstimate> estimate_alone(const Workload& workload, const Analysis& one, const Device& device,
                                            Fp32Policy policy) {
  if (!has_estimate_terms(device)) return std::nullopt;
  const KernelModel model(device, policy);
  std::vector<Estimate> by_phase;
  Estimate whole;
  for (int k = 0; k < length(workload.phases()); ++k) {
    const Estimate own = PhaseKernels(workload.phases()[k]).estimate(model);
    whole += own;
    by_phase.push_back(own.no_faster_than(one.phase_limits[k]));
  }
  WholeEstimate found = sum_of_estimates(workload, by_phase);
  found.whole = whole.no_faster_than(one.routed_limit());
  return found;
}

/// Checkpoints and accumulation change the memory and the estimate of one device, and none of its bounds.
void take_step(ParallelAnalysis& found, const Workload& workload, const SharedJob& job, const MemoryKinds& kinds) {
  Analysis& one = found.one;
  one.memory.use.peak = job.memory.use.peak;
  const double saved =
      kinds.saved[static_cast<std::size_t>(job.layout.checkpoint)] / static_cast<double>(job.microbatches);
  if (one.training)
    one.training->saved_activations =
        bytes_below(saved + (job.layout.checkpoint == Checkpoint::Full ? 0 : kinds.saved_casts));
  found.estimate = estimate_of(workload, job);
  if (found.estimate) found.estimate->whole = found.estimate->whole.no_faster_than(one.routed_limit());
}

}  // namespace

ParallelAnalysis analyze(const Workload& workload, const Device& device, Fp32Policy policy,
                         const ParallelLayout& layout, const RunLength& length) {
  const bool is_training = workload.first_pass().is_training();
  if (!is_training && (length.tokens || length.hourly_price))
    fail("--tokens and --price need a training step; add --train");
  if (length.hourly_price && !length.tokens) fail("--price needs --tokens, the length of the run");
  ParallelAnalysis found{analyze(workload, device, policy)};
  Analysis& one = found.one;
  found.estimate = estimate_alone(workload, one, device, policy);
  const bool is_shared = layout.devices() > 1;
  if (!is_shared && !is_training) return found;
  KeptProofs proofs;
  ShareableWorkload shareable(workload);
  const SharedJob job = shareable.share(device, policy, layout, {is_shared ? &proofs : nullptr});
  // Whether the job fits one device as it is written no longer matters.
  if (is_shared || layout.changes_step()) {
    std::erase(one.caveats.warnings, fit_warning(one.memory, device));
    one.caveats.warn(fit_warnings(job, device));
  }
  if (is_shared) {
    ParallelFloors& shared = found.parallel.emplace(ParallelFloors{job, sum_of(job.parts).floors});
    shared.has_experts = one.routing.has_value();
    shared.estimate = estimate_of(workload, job);
    shared.speedup = quotient(one.bounds.cache_aware.time.count(), shared.all.floor.time.count());
    if (one.generation) shared.generation = shared_tokens(*one.generation, job.parts, device);
    one.caveats.assumptions = join(layout_assumptions(layout, device), one.caveats.assumptions);
  } else if (layout.changes_step()) {
    take_step(found, workload, job, shareable.first_pass().memory());
  }
  if (!is_training) return found;
  const std::optional<WholeEstimate>& estimate = found.parallel ? found.parallel->estimate : found.estimate;
  found.training = {layout,
                    job.microbatches,
                    job.held,
                    {workload, Roofline(device, policy), layout.devices()},
                    found.parallel ? found.parallel->all.floor.time : one.bounds.cache_aware.time,
                    estimate ? std::optional(estimate->whole.tuned) : std::nullopt,
                    length};
  return found;
}

void ParallelAnalysis::take_shared_bounds(const Workload& workload, const Device& device, Fp32Policy policy) {
  if (!parallel) return;
  KeptProofs proofs;
  one.bounds = shared_bounds(workload, parallel->job, device, policy, {.finds_credits = true}, proofs);
  if (one.even_routing) one.even_routing = parallel->all.expected.time;
  estimate = parallel->estimate;
}

Curve find_curve(const Workload& workload, const Device* device, const std::vector<Bytes>& further,
                 const LayoutOptions& sharing) {
  const ParallelLayout layout = read_schemes(sharing);
  if (layout.devices() == 1) return find_curve(workload, device, further);
  if (device == nullptr) fail("--devices and --parallel need --hw");
  ShareablePass pass(workload.first_pass());
  check_batch(pass.samples(), {.tokens = workload.request().value_or(Request{}).prompt_tokens}, layout);
  const Cost cost = pass.share(layout, PooledDevices(*device, layout.devices(), Fp32Policy::Tf32).rated).load.cost;
  return find_curve(workload, device, further, CurveSharing{layout.devices(), layout.written(), cost.bytes()});
}

void describe(Fields& field, const CollectiveRow& row) {
  field("scheme", word(row.scheme, scheme_names()), "The scheme that needs them");
  field("kind", word(row.pattern, pattern_names), "Such as all-reduce");
  field("kernel", row.kernel, "The kernel's name, or empty");
  describe(field, row.site);
  field("calls", row.calls, "Their number");
  field("bytes", row.bytes, "Their tensors, over all calls");
  field("bytes_per_device", row.least.all, "What each device sends, over all calls");
  field.added("network_bytes_per_device", row.least.network, "The part of that which leaves its node");
}

void describe(Fields& field, const ParallelFloors::Tokens& tokens) {
  describe_floors(field, tokens.floors);
  field.added("expected_tokens_per_second", tokens.floors.tokens_per_second(tokens.floors.expected_decoding),
              "The ceiling from cold chips with even routing. Null without experts.");
  field("prefill", tokens.prefill, "The floor of the prefill");
  field("decode", only_if(tokens.floors.decode_steps > 0, tokens.decoding),
        "The floor of all decode steps. Null without any.");
}

void describe(Fields& field, const ParallelFloors& shared) {
  const ParallelLayout& layout = shared.job.layout;
  const auto sent = [&](LinkBytes CollectiveRow::* kind, double LinkBytes::* part) {
    double bytes = 0;
    for (const CollectiveRow& row : shared.job.collectives) bytes += row.*kind.*part;
    return bytes;
  };
  describe(field, layout);
  field("floor", shared.all.floor, "From cold chips");
  field("hard_floor", shared.all.hard_floor, "For any measurement");
  field("speedup", shared.speedup, "One device's cache_aware over floor: a ratio of floors, not a limit on a speed-up");
  field.record("interconnect", "The links, one way", [&] {
    field("bytes_per_second", layout.bandwidth, "What one device can send");
    field("bytes_per_device", sent(&CollectiveRow::least, &LinkBytes::all), "What each must send");
    field.added("node", layout.node, "Null if the job fits one node, or nothing is known of nodes");
    field.added("network_bytes_per_device", sent(&CollectiveRow::least, &LinkBytes::network),
                "The part that leaves its node");
  });
  field("collectives", shared.job.collectives, "Those of one kind after one line, heaviest first");
  field("memory", shared.job.memory, "The mean over the devices");
  field.added("held_memory", shared.job.held, "Of the fullest device, as engines and trainers hold it");
  field.record("pipeline", only_if(layout[Scheme::Pipeline] > 1, shared.all), "Null without a pipeline",
               [&](const SharedFloors& all) {
                 field("microbatches", all.microbatches, "Their number; for a language model, in the prefill");
                 field("period_seconds", all.period, "The least time between jobs that overlap");
               });
  field.record("routing", only_if(shared.has_experts || layout[Scheme::Expert] > 1, shared.all),
               "With even routing. Null without experts.", [&](const SharedFloors& all) {
                 field("expected", all.expected, "The floor");
                 field("expected_bytes_per_device", sent(&CollectiveRow::expected, &LinkBytes::all),
                       "What each device sends");
               });
  describe_estimates(field, shared.estimate);
  field("generation", shared.generation, "Null but for a language model");
}

void describe(Fields& field, const ParallelAnalysis& analysis) {
  describe_answer(field, analysis.one);
  describe_estimates(field, analysis.estimate);
  describe_figures(field, analysis.one);
  field("parallel", analysis.parallel, "The floors on several devices. Null for one.");
  field.added("training_run", analysis.training,
              "A training step as it is laid out, and a run of many. Null for inference.");
  describe(field, analysis.one.caveats);
  describe_kernels_and_modules(field, analysis.one);
}

}  // namespace solbound
