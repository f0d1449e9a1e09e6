#include "solbound/diagnose/gap/result.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "solbound/trace/totals.h"

namespace solbound {
namespace {

constexpr std::string_view operands_meaning = "The shapes and types of its operands, or empty";

/// A mean of counts, without the last digits that summing has left.
double mean_count(double count) { return count < 1e6 ? std::round(count * 1e6) / 1e6 : std::round(count); }

Work traced_work(const TracedOperators& operators) {
  Work used;
  for (const TracedOperator& each : operators.distinct) {
    if (!each.counts) continue;
    for (const Work::Item& item : each.counts->cost.work.items()) used.add({item.kind, item.dtype, 1});
  }
  return used;
}

void describe_row(Fields& field, const GapRow& row) {
  const auto* const largest = std::ranges::max_element(row.causes.times);
  field("name", row.name, "Its name");
  field("calls", mean_count(row.calls), "Its calls; like all these figures, the mean over the steps");
  field("measured_seconds", row.measured, "How long it ran");
  field("wall_seconds", row.wall, "Its share of the wall time");
  field("bound_seconds", row.bound, "The bounds of its calls: cache_aware, or the hard floor of one that beats it");
  field("gap_seconds", row.causes.total(), "Its share of the wall time beyond that");
  field("cause", OneOf{only_if(*largest > Seconds{}, cause_names[largest - row.causes.times.data()]), cause_names},
        "The largest cause of that");
  field("macs", mean_count(row.macs), "Multiply-accumulates that a result needs");
  field("nominal_macs", mean_count(row.nominal_macs), "Multiply-accumulates as written");
  field("vector_ops", mean_count(row.vector_ops), "Other arithmetic operations");
  field("bytes", mean_count(row.bytes), "Traffic, each call from a cold chip");
  describe(field, Site{row.module, row.source});
  field("no_bound", unless_empty(row.reason), "Why some of it has no bound");
}

void describe_file(Fields& field, const TracedRun& run) {
  field.share("trace_file");
  field("format", run.format, "The profiler's format");
  field("events", run.events, "Its events");
  field("kernels", run.kernels, "Its kernels, on all devices");
  field.added("replayed_kernels", run.replayed_kernels, "Those that graphs replayed, with the graphs' copies");
  field("gpu_busy_seconds", run.busy_time, "How long the chosen device is busy");
  field("device", only_if(!run.devices.empty(), run.attribution.device),
        "The chosen device's position. Null for a CPU.");
  field.list("devices", run.devices, "Its accelerators", [&](const TracedRun::DeviceTotals& device) {
    field("name", device.name, "The driver's name for it");
    field("kernels", device.kernels, "Its kernels");
    field("kernel_seconds", device.kernel_time, "The sum of their times");
    field("busy_seconds", device.busy_time, "How long it is busy");
  });
  field.list("steps", run.steps, "Its steps", [&](const TracedStep& step) {
    field("name", step.name, "Its name");
    field("seconds", as_seconds(step.span.duration()), "Its time");
    field("warm_up", step.is_warm_up, "Whether it is warming up");
  });
}

void describe_window(Fields& field, const Attribution& found) {
  static constexpr std::array<std::string_view, 3> kinds{"steps", "step", "file"};
  field.share("window");
  field("kind", word(found.window.kind, kinds), "Several steps, one, or the whole file");
  field("steps", found.window.names, "The names of its steps");
  field("seconds", found.span_times, "The time of each");
  field("set_apart_seconds", found.set_apart, "Work that was launched before the recording");
  field("launched_kernel_seconds", found.launched, "The time of the kernels that were launched in it");
  field("bounded_kernel_seconds", found.bounded, "The part of that with a bound");
  field.added("best_case_kernel_seconds", found.at_best_case,
              "The part of that whose bound is only the best case of lengths, masks or routing, and may be near zero");
  field("macs", mean_count(found.macs), "The multiply-accumulates of a step");
  field("same_work_as_model", found.is_same_work, "Whether that agrees with the model. Null if unknown.");
}

}  // namespace

TracedRun explain_run(const Trace& trace, const TracedOperators& operators, const Device* device,
                      const GapOptions& options) {
  TracedRun run{trace.format,
                trace.events,
                kernel_count(trace),
                std::ranges::count(trace.device, true, &DeviceEvent::is_from_graph),
                {},
                {},
                trace.steps,
                attribute_gap(trace, operators, device, options)};
  run.busy_time = as_seconds(busy_time(trace, run.attribution.device));
  for (int k = 0; k < length(trace.devices); ++k) {
    run.devices.push_back({trace.devices[k].name, kernel_count(trace, k), as_seconds(kernel_time(trace, k)),
                           as_seconds(busy_time(trace, k))});
  }
  return run;
}

void describe(Fields& field, const TimelinePart& part) {
  field("start_seconds", part.start, "From the step's start");
  field("seconds", part.duration, "Its length");
  field("cause",
        OneOf{only_if(part.cause.has_value(), cause_names[static_cast<std::size_t>(part.cause.value_or(Cause::Host))]),
              cause_names},
        "What takes most of it. Null if that is the bound.");
  field("kernel", unless_empty(part.kernel), "The start of the name of its longest kernel");
}

void describe(Fields& field, const TracedRun& run) {
  static constexpr std::array<std::string_view, 5> kinds{"contraction", "reduction", "pointwise", "layout", "other"};
  const Attribution& found = run.attribution;
  const auto describe_part = [&](const GapRow& row) {
    field.share("timed_part");
    describe_row(field, row);
  };
  field.record("trace", "The whole file", [&] { describe_file(field, run); });
  field.record("window", "The part that is measured", [&] { describe_window(field, found); });
  field.list("unattributed", found.unexplained, "The parts of the unattributed time", [&](const Unexplained& part) {
    field("reason", part.reason, "Why");
    field("remedy", part.remedy, "How to record it better");
    field("seconds", part.time, "Its time");
  });
  field.list("operators", found.operators, "By operator and shapes, most to win first", [&](const GapRow& row) {
    field.share("timed_operator");
    describe_row(field, row);
    field("operands", row.operands, operands_meaning);
    field("kind", word(row.kind, kinds), "Its family");
    field("kernels", row.kernels, "The names of its kernels");
  });
  field.list("kernels", found.kernels, "By kernel name, most to win first", describe_part);
  field.list("modules", found.modules, "By innermost module, most to win first", describe_part);
  field.list("host", found.host, "The idle time in launch_and_host", [&](const HostTime& each) {
    field("name", each.name, "The outermost operator or runtime call that the host was in");
    field("seconds", each.time, "Its time");
  });
  field.added("collectives", found.collectives, "By kind and size, the longest first");
  field.added("timeline", found.timeline, "The last step, in up to 300 parts");
}

ModelBounds model_bounds(const Analysis& analysis) {
  const Bounds& bounds = analysis.bounds;
  return {bounds.hard_floor.time,
          bounds.cache_aware.time,
          bounds.unfused.time,
          analysis.work.work.macs().real(),
          analysis.work.nominal.real(),
          bounds.credits,
          bounds.cache_aware.bottleneck() == Bottleneck::Compute};
}

void describe(Fields& field, const Violation& violation) {
  static constexpr std::array<std::string_view, 3> kinds{"call", "step", "run"};
  field("kind", word(violation.kind, kinds), "What was timed");
  field("name", violation.name, "Its name");
  field("operands", violation.operands, operands_meaning);
  field("count", violation.count, "How often");
  field("measured_seconds", violation.measured, "The shortest time");
  field("floor_seconds", violation.floor, "The hard floor");
  field("reason", unless_empty(violation.reason), "Of a call, the limit that it breaks");
}

void describe(Fields& field, const GapSplit& gap) {
  static constexpr std::array<std::string_view, 3> bases{"operator_floors", "cache_aware", "hard_floor"};
  field.share("gap");
  field("measured_seconds", gap.measured, "The median of the samples, or the mean of a trace's steps");
  field("bound_seconds", gap.bound, "The bound");
  field("bound", word(gap.basis, bases), "Which bound that is");
  field.record("causes", "They add up to the gap", [&] {
    for (std::size_t k = 0; k < cause_names.size(); ++k) field(cause_names[k], gap.causes.times[k], cause_meanings[k]);
  });
  field.record("fusion", "What fusion is worth", [&] {
    field("seconds", gap.fusion_saving, "The saving");
    field("estimate", gap.basis == GapSplit::Basis::OperatorFloors, "True without a model");
  });
  describe_needs(field, gap.needed);
  field("violations", gap.violations, "What ran faster than its hard floor");
}

TraceResult explain_trace(const Trace& trace, const std::string& source, const Device* device,
                          const GapOptions& options, const PowerLog* log, const std::vector<std::string>& warnings) {
  const TracedOperators operators = find_traced_operators(trace, device, options.policy);
  TraceResult result{.source = source, .run = explain_run(trace, operators, device, options), .job = options.job};
  if (device != nullptr) result.hardware = summarise(*device, traced_work(operators), options.policy);
  Attribution& found = result.run.attribution;
  found.warnings = join(warnings, found.warnings);
  if (options.model || found.bounded > Seconds{})
    result.efficiency = quotient(found.gap.bound.count(), found.gap.measured.count());
  if (log != nullptr) result.power = power_use(*log, found.gap.measured, mean_count(found.macs));
  return result;
}

void describe(Fields& field, const TraceResult& result) {
  field.version();
  field.record("workload", "What was analysed", [&] { field("source", result.source, source_meaning); });
  field("hardware", result.hardware, "The device. Null if it is not known.");
  field("efficiency", result.efficiency, "The bound over the measured time. Null if nothing has a bound.");
  field("gap", result.run.attribution.gap, "The measured time less the bound, by cause");
  describe(field, result.run);
  field.if_set("job", result.job, "The ranks, if several files were given");
  describe_assumptions(field, result.run.attribution.assumptions);
  describe_warnings(field, result.run.attribution.warnings);
  field.if_set("power", result.power, "The power log, if one was given");
}

}  // namespace solbound
