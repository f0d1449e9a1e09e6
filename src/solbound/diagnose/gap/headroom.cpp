#include "solbound/diagnose/gap/headroom.h"

#include <algorithm>

#include "solbound/support/text.h"

namespace solbound {
namespace {

std::vector<std::string> why_impossible(const Bound& floor, const Device& device, Fp32Policy policy, bool is_own) {
  std::vector<std::string> reasons;
  if (!is_own) {
    reasons = {"The timer stopped before the device had finished. Synchronise all of its streams, then read the clock.",
               "The time is in another unit, or is for one sample or token and not for the whole call.",
               "The run had smaller inputs or narrower types than the target; see --batch, --dtype and --weights."};
  }
  reasons.push_back(
      device.bandwidth.evidence == "measured"
          ? text("The roofs of {} are measured, and may be low. Calibrate it again while it is idle.", device.name)
          : text("The run was on a faster device than {}, or on several.", device.name));
  if (floor.bottleneck() == Bottleneck::Compute) {
    if (policy != Fp32Policy::Tf32) reasons.emplace_back("The run used TF32 where --fp32 rules it out.");
    reasons.emplace_back(
        "The kernels use sparsity that the target does not state, or Strassen-like products, or an approximation.");
  }
  reasons.emplace_back("Work was skipped: a result was cached, the inputs were folded as constants, or it was unused.");
  return reasons;
}

void add_score(Headroom& found, Seconds bound, Seconds baseline) {
  const Seconds time = found.time;
  if (baseline <= bound) {
    found.notes.emplace_back("There is no score: the baseline time is not above cache_aware, so it sets no scale.");
    return;
  }
  // Below the bound the formula passes 1, and then a pole.
  if (time < bound) found.notes.emplace_back("The time is below cache_aware, so the score is held at 1.");
  found.score = 1 / (1 + (std::max(time - bound, Seconds{}) / (baseline - bound)));
}

}  // namespace

Headroom find_headroom(const Bounds& bounds, const Device& device, Fp32Policy policy, const Measurement& measurement,
                       bool has_unlike_samples) {
  Headroom found;
  const Latency& latency = found.latency = summarise_latency(measurement.samples);
  found.time = measurement.typical.value_or(latency.median);
  if (latency.samples > 1 && latency.samples < 100) {
    found.notes.push_back(text("{} samples are too few for {}.", latency.samples,
                               latency.samples < 20 ? "p95 and p99, which need 20 and 100" : "p99, which needs 100"));
  }
  const Seconds floor = bounds.hard_floor.time;
  if (found.time < floor) {
    found.impossible_because = why_impossible(bounds.hard_floor, device, policy, measurement.run.has_value());
    return found;
  }
  if (latency.least < floor && !has_unlike_samples) {
    found.warnings.push_back(
        text("Impossible samples, below the hard floor: {} of {}. Check how they were timed.",
             std::ranges::count_if(measurement.samples, [&](Seconds each) { return each < floor; }), latency.samples));
  }
  const Seconds bound = bounds.cache_aware.time;
  found.efficiency = bound / found.time;
  if (found.time < bound) {
    found.notes.emplace_back(
        "Efficiency is above 100% because cache_aware holds from a cold chip, at its rated clock and with the usual "
        "algorithms. Only the hard floor holds for every run.");
  }
  if (measurement.baseline) add_score(found, bound, summarise_latency({*measurement.baseline}).median);
  return found;
}

HeadroomResult compare_with_run(const Workload& workload, const Device& device, const HeadroomOptions& options) {
  ParallelAnalysis analysis = analyze(workload, device, options.gap.policy, options.layout);
  analysis.take_shared_bounds(workload, device, options.gap.policy);
  HeadroomResult result{.analysis = std::move(analysis.one),
                        .measurement = options.measurement,
                        .parallel = std::move(analysis.parallel)};
  if (analysis.training) result.training = analysis.training->yield;
  Caveats& caveats = result.analysis.caveats;
  GapOptions gap = options.gap;
  std::vector<Seconds> step_floors;
  if (workload.is_of_steps()) {
    Bounds least;
    for (const Phase& step : (options.least != nullptr ? *options.least : workload).phases()) {
      const Bounds own = find_bounds(step, device, gap.policy);
      step_floors.push_back(own.hard_floor.time);
      least += own;
    }
    least.divide_times(workload.repeats());
    Bound& floor = result.analysis.bounds.hard_floor;
    floor = std::ranges::min(floor, least.hard_floor, {}, &Bound::time);
  }
  ModelBounds& model = gap.model.emplace(model_bounds(result.analysis));
  if (workload.is_of_steps()) {
    model.step_floors = std::move(step_floors);
    model.macs /= workload.repeats();
    model.nominal_macs /= workload.repeats();
  }
  if (options.trace != nullptr) {
    const TracedOperators operators = find_traced_operators(*options.trace, &device, gap.policy);
    const Attribution& found = result.traced.emplace(explain_run(*options.trace, operators, &device, gap)).attribution;
    caveats.assume(found.assumptions);
    caveats.warn(found.warnings);
    result.measurement.samples = found.span_times;
    // The causes are means, so only the mean time adds up with them.
    result.measurement.typical = found.gap.measured;
  }
  result.headroom =
      find_headroom(result.analysis.bounds, device, gap.policy, result.measurement, workload.is_of_steps());
  result.gap = result.traced ? result.traced->attribution.gap : bare_gap(result.headroom.time, model);
  caveats.warn(join(result.headroom.warnings, result.measurement.warnings));
  if (analysis.estimate && !workload.is_of_steps()) result.estimate = analysis.estimate->whole;
  if (workload.is_of_steps())
    result.estimate = find_estimate(workload, device, gap.policy, result.analysis.routed_limit());
  if (options.power != nullptr) {
    result.power = result.headroom.is_impossible() ? power_use(*options.power)
                                                   : power_use(*options.power, result.gap.measured, model.macs);
  }
  return result;
}

std::optional<KnownGap> split_gap(const HeadroomResult& result) {
  const Seconds time = result.headroom.time;
  const Seconds limit = result.analysis.bounds.cache_aware.time;
  if (!result.estimate || time <= limit) return std::nullopt;
  const Seconds tuned = std::min(result.estimate->tuned.time, time);
  const Seconds routed = std::min(result.analysis.routed_limit(), time);
  return KnownGap{time - tuned, tuned - routed, routed - limit};
}

void describe(Fields& field, const KnownGap& gap) {
  field("known_kernels_seconds", gap.known_kernels, "What known kernels would likely win");
  field("new_kernels_seconds", gap.new_kernels, "What only new ones could");
  field("routing_seconds", gap.routing, "What reading more than the fewest experts takes, with even routing");
}

void describe(Fields& field, const Measurement& measurement) {
  static constexpr std::array<std::string_view, 4> kinds{"measured", "samples", "trace", "run"};
  field.share("measurement");
  field("kind", OneOf{measurement.kind, kinds}, "The option that gave it");
  field("file", measurement.file, "The samples or the trace");
  field.record("run", measurement.run, "Null unless it was timed here", [&](const Measurement::OwnRun& run) {
    field("framework", run.framework, "The framework");
    field("compiled", run.is_compiled, "Whether it was compiled");
    field("place", run.place, "The device, as the framework names it");
    field("device_name", run.device_name, "The accelerator's own name, or CPU");
  });
}

void describe(Fields& field, const HeadroomResult& result) {
  const Headroom& found = result.headroom;
  describe_answer(field, result.analysis);
  field("gap", result.gap, "The measured time less the bound, by cause");
  field("latency", found.latency, "The spread of the times");
  field("efficiency", found.efficiency,
        "The cache_aware bound over the measured time. Null if that time is impossible.");
  field.record("headroom", "The measured time against each bound", [&] {
    for (const NamedBound& each : named_bounds) {
      const Seconds bound = (result.analysis.bounds.*each.member).time;
      field.record(each.name, each.meaning, [&] {
        field.share("room");
        field.with_sign("seconds", found.time - bound, "The time less the bound");
        field("factor", quotient(found.time.count(), bound.count()),
              "The time over the bound. Null for a bound of zero.");
      });
    }
  });
  describe_estimate(field, result.estimate);
  field.added("split", split_gap(result),
              "The time above cache_aware, by the tuned estimate. Null without one, or with no such time.");
  field("impossible", found.is_impossible(), "Whether the time is below the hard floor");
  field("reasons", found.impossible_because, "Why it may be");
  field("baseline_seconds", result.measurement.baseline, "The time given as --baseline-time");
  field("score", found.score, "One at the bound, and a half at the baseline's time");
  field("notes", join(found.notes, result.measurement.notes), "How to read the figures");
  field("measurement", result.measurement, "Where the time is from");
  field("power", result.power, "The power log, if one was given");
  describe_figures(field, result.analysis);
  field("parallel", result.parallel, "Null for one device. With it, `bounds` are those of all the devices.");
  field.added("training_rate",
              result.training ? std::optional(TrainingRate{*result.training, found.time}) : std::nullopt,
              "Of a training step. Otherwise null.");
  describe(field, result.analysis.caveats);
  if (result.traced) return describe(field, *result.traced);
  field("trace", nullptr, "There is none. A trace's kernels and modules would replace the model's.");
  describe_kernels_and_modules(field, result.analysis);
}

}  // namespace solbound
