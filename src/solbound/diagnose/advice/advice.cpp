#include "solbound/diagnose/advice/advice.h"

#include <algorithm>

#include "solbound/diagnose/advice/findings.h"
#include "solbound/support/numbers.h"
#include "solbound/support/text.h"
#include "solbound/support/units.h"

namespace solbound {
namespace {

std::string why_stop(const Advice& advice, Seconds limit, const std::optional<Estimate>& estimate,
                     const AdviceOptions& options) {
  if (std::string near = why_near_limit(advice, limit, options); !near.empty()) return near;
  Seconds all{};
  for (const Opportunity& each : advice.opportunities) all += each.alters == Alters::Kernels ? each.saving : Seconds{};
  // A measured time that is far from the limit has a cause, even if none is known.
  if (advice.is_measured || all > advice.time * options.least) return "";
  if (estimate && advice.time > estimate->tuned.time * (1 + options.near)) return "";
  return text("the changes to them that were tried save no more than {:g}% together", 100 * options.least);
}

void add_reading_notes(Advice& advice, bool is_fused) {
  if (std::ranges::count(advice.opportunities, "batch", &Opportunity::kind) > 0)
    advice.notes.emplace_back(
        "A larger batch takes longer as a whole: its saving is for as many items as there are now.");
  const auto hides_kernels = [&](const Opportunity& each) {
    return each.kind == "graph_capture" && each.saving > advice.time / 10;
  };
  if (std::ranges::any_of(advice.opportunities, hides_kernels))
    advice.notes.emplace_back("While the device waits for launches, faster kernels save nothing: mend that first.");
  if (is_fused) {
    advice.notes.emplace_back(
        "The time is below unfused, so the run is fused in part or its data is in cache. Some of the changes to "
        "kernels may have been made already.");
  }
}

/// `run` is a trace of the workload, or null.
Advice find_advice(const Workload& workload, const Bounds& bounds, const Device& device, const AdviceOptions& options,
                   const std::optional<Estimate>& estimate, const Attribution* run) {
  const std::optional<Seconds> measured = run != nullptr ? run->gap.measured : options.measured;
  check_advice_options(options, measured, bounds, device);
  const Seconds limit = bounds.cache_aware.time;
  // Such a run is not one kernel for each operator, so `unfused` says little about it.
  const bool is_fused = measured && *measured < bounds.unfused.time;

  std::vector<TimedPhase> phases;
  for (const Phase& phase : workload.phases()) {
    const char* name = phases.empty() ? "prefill" : "decode";
    phases.emplace_back(phase, workload.request() ? name : "", device, options);
  }
  Findings findings;
  if (run != nullptr) use_trace(*run, phases[0], findings);
  Seconds launched{};
  Seconds least_launched{};
  for (const TimedPhase& timed : phases) {
    find_fusions(timed, find_waste(timed, findings), findings);
    if (run == nullptr) find_launch_waits(timed, findings);
    launched += timed.launched;
    least_launched += timed.order.time(timed.times, timed.launch());
    find_algebra(timed, is_fused, findings);
  }
  find_what_ifs(phases, is_fused, findings);
  find_batch(phases, findings);
  findings.time_launches();

  // A run that beats the bounds with launches does not wait for the host as they have it, and a trace has its own
  // times.
  const bool follows_launches = run == nullptr && (!measured || *measured >= least_launched);
  Advice advice{.time = measured.value_or(std::max(launched, has_estimate_terms(device) ? limit : Seconds{})),
                .is_measured = measured.has_value(),
                .is_estimated = follows_launches && has_estimate_terms(device),
                .opportunities = std::move(findings.opportunities),
                .notes = std::move(findings.notes)};
  if (measured) advice.needed = credits_needed(bounds.credits, limit, bounds.hard_floor.time, *measured);
  const double scale = advice.time < launched ? advice.time / launched : 1;
  for (Opportunity& each : advice.opportunities) {
    if (follows_launches)
      each.saving = each.launched_gain > advice.time * 1e-9 ? each.launched_gain * scale : Seconds{};
    if (!measured) continue;
    // The changed program cannot beat its own limit, and a graph runs the kernels as they are.
    Seconds floor = limit - (each.kind == "batch" ? each.before - each.after : each.limit_gain);
    if (each.bound == "launched") floor = std::max(floor, bounds.unfused.time);
    each.saving = std::min(each.saving, *measured - floor);
  }
  // Once the launches are dealt with, or the kernels fused, what they hid matters.
  const auto worth = [&](const Opportunity& each) {
    return follows_launches && each.saving >= Seconds{} ? std::max(each.saving, each.before - each.after) : each.saving;
  };
  std::erase_if(advice.opportunities, [&](const Opportunity& each) { return worth(each) <= advice.time * 1e-9; });
  // Nothing is known of the time that an opaque operator takes, unless it was measured.
  if (measured || std::ranges::all_of(workload.phases(), [](const Phase& each) { return each.last.opaque().empty(); }))
    advice.stop = why_stop(advice, limit, estimate, options);
  if (!measured && !advice.stop.empty())
    advice.notes.push_back(text("That holds if each kernel runs at its {}; --measured or --trace shows if they do.",
                                advice.is_estimated ? "estimate" : "roofline"));
  drop_small_savings(advice, measured.value_or(bounds.unfused.time), options, worth);
  add_reading_notes(advice, is_fused);
  if (const Seconds launch = launch_time(device, options); run == nullptr && launch > Seconds{})
    advice.notes.push_back(text("A launch is taken to cost {:g} us; --launch sets it.", launch.count() * 1e6));
  return advice;
}

}  // namespace

void check_advice_options(const AdviceOptions& options, std::optional<Seconds> measured, const Bounds& bounds,
                          const Device& device) {
  if (!is_within(options.prune, 0, 1) || options.prune == 1) fail("--prune takes a share from 0 to below 100%");
  if (!is_within(options.near, 0, 1)) fail("--near takes a share from 0 to 100%");
  if (!is_within(options.least, 0, 1)) fail("--least takes a share from 0 to 100%");
  if (!is_within(options.launch.value_or(Seconds{}).count(), 0, 1)) fail("--launch takes a time from 0 to 1s");
  if (measured && !(*measured >= bounds.hard_floor.time && *measured > Seconds{})) {
    fail("a time of {} is impossible on {}, where the hard floor is {}. `solbound headroom` lists the likely reasons",
         duration_text(measured->count()), device.name, duration_text(bounds.hard_floor.time.count()));
  }
}

std::string why_near_limit(const Advice& advice, Seconds limit, const AdviceOptions& options) {
  if (advice.is_measured && advice.time < limit) return "the measured time is below cache_aware";
  if (advice.time <= limit * (1 + options.near)) {
    return text("{} is within {:g}% of cache_aware",
                advice.is_measured ? "the measured time"
                                   : (advice.is_estimated ? "the estimate as written" : "the bound as written"),
                100 * options.near);
  }
  return "";
}

void drop_small_savings(Advice& advice, Seconds whole, const AdviceOptions& options,
                        const std::function<Seconds(const Opportunity&)>& worth) {
  const Seconds least = whole * options.least;
  if (const auto small =
          std::erase_if(advice.opportunities, [&](const Opportunity& each) { return worth(each) < least; })) {
    advice.notes.push_back(
        text("Savings below {:g}% are left out, {} in all; --least 0 lists them.", 100 * options.least, small));
  }
  std::ranges::stable_sort(advice.opportunities, std::greater{},
                           [&](const Opportunity& each) { return std::pair(each.saving, worth(each)); });
}

AdviceResult advise(const Workload& workload, const Device& device, const AdviceOptions& options, const Trace* trace,
                    const std::string& step, const std::vector<std::string>& warnings, const LayoutOptions& sharing) {
  sharing.check_training(workload.first_pass().is_training());
  const ParallelLayout layout = read_parallel_layout(sharing, device);
  if (layout.devices() > 1 && trace != nullptr)
    fail("a trace has the kernels of one device; give the job's time as --measured, or its ranks to `solbound trace`");
  if (layout.devices() > 1) return advise_layout(workload, device, options, sharing);
  if (layout.changes_step())
    fail(
        "on one device, advice is for the kernels as written; give one microbatch as --batch, and no --accumulate or "
        "--checkpoint");
  if (trace != nullptr && workload.request()) {
    fail(
        "a language model's bounds are for a whole request, which is not what a trace's step holds. Give the "
        "request's latency as --measured, or one pass as FILE.py:NAME");
  }
  AdviceResult result{analyze(workload, device, options.policy)};
  std::optional<Attribution> run;
  if (trace != nullptr) {
    run = attribute_gap(*trace, find_traced_operators(*trace, &device, options.policy), &device,
                        {step, std::nullopt, options.policy, model_bounds(result.analysis)});
    result.traced_device = trace->devices.empty() ? "CPU" : trace->devices[run->device].name;
    result.analysis.caveats.assume(run->assumptions);
    result.analysis.caveats.warn(run->warnings);
  }
  result.analysis.caveats.warn(warnings);
  result.estimate = find_estimate(workload, device, options.policy, result.analysis.routed_limit());
  result.advice =
      find_advice(workload, result.analysis.bounds, device, options, result.estimate, run ? &*run : nullptr);
  return result;
}

void describe(Fields& field, const AdviceResult& result) {
  static constexpr std::array<std::string_view, 2> passes{"prefill", "decode"};
  const Advice& advice = result.advice;
  describe_answer(field, result.analysis);
  describe(field, result.analysis.caveats);
  field("seconds", advice.time,
        "The measured time, or else that of the kernels as written with their launches. On several devices, the tuned "
        "estimate.");
  field.added("is_estimated", advice.is_estimated,
              "Whether the savings rest on estimates of the kernels, and not on their bounds");
  describe_estimate(field, result.estimate);
  field.added("parallel", result.parallel, "Null for one device. With it, `bounds` are those of all the devices.");
  field("is_measured", advice.is_measured, "Whether that time was measured");
  describe_needs(field, advice.needed);
  field("traced_device", result.traced_device, "What the trace ran on. Null without one.");
  field("stop_tuning", unless_empty(advice.stop), "Why more work on the kernels would gain little, if that is so");
  field.list(
      "opportunities", advice.opportunities, "The largest saving first. The savings do not add up.",
      [&](const Opportunity& each) {
        field("kind", each.kind, "Its name, such as attention or pointwise_chain");
        field("alters", word(each.alters, alters_names), "What it changes");
        field("change", each.change, "A sentence");
        field("saved_seconds", each.saving, "The saving");
        field("saved_share", each.saving / advice.time, "Its share of the whole time");
        field("bound", each.bound, "The bound that is compared");
        field("before_seconds", each.before, "That bound now");
        field("after_seconds", each.after, "That bound after the change");
        field("measured_seconds", each.measured, "What those kernels took in the trace");
        field.with_sign("cache_aware_saved_seconds", each.limit_gain, "How much the change lowers the limit itself");
        field("count", each.count, "The places where it is the same edit, whose times are summed");
        field("pass", OneOf{unless_empty(each.pass), passes}, "A language model's pass. Null for the whole workload.");
        field("option", unless_empty(each.option), "What shows the changed program in `solbound analyze`");
        field("kernels", each.kernels, "The kernels that it applies to");
        field("sources", each.sources, "Their lines");
        field("modules", each.modules, "Their modules");
      });
  field("notes", advice.notes, "How to read the figures");
}

}  // namespace solbound
