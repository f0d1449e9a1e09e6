#include "solbound/plan/system/result.h"

#include <array>
#include <cmath>

namespace solbound {
namespace {

constexpr std::string_view name_in_file = "Its name in the file";
constexpr std::string_view start_meaning = "Its earliest start after the stages that need no other, by the floors";

std::optional<double> if_finite(double value) { return only_if(std::isfinite(value), value); }
std::optional<Seconds> finite_time(double seconds) { return only_if(std::isfinite(seconds), Seconds(seconds)); }

void describe_verdict(Fields& field, bool is_impossible) {
  static constexpr std::array<std::string_view, 2> verdicts{"not ruled out", "impossible"};
  field("verdict", word(is_impossible, verdicts), "Floors can prove it impossible, never safe");
}

}  // namespace

void describe(Fields& field, const SystemResult::Check& each) {
  field.share("check");
  field("test", word(each.check.test, system_test_names), "The kind of condition that every schedule must meet");
  field("subject", each.subject, "The stage, chain or resource");
  field("limit", word(each.check.limit, system_limit_names), "What limits it");
  field("ratio", each.check.ratio, "Above one, it fails");
  field("needed", each.needed, "Seconds; watts for budget and thermal; a share for load; bytes for capacity");
  field("allowed", each.check.allowed, "In the same unit");
  field("fails", each.check.fails(), "Whether it fails");
  field("rests_on_power_model", each.rests_on_power, "Whether the power model raises the ratio");
}

void describe(Fields& field, const SystemResult::Floors& floors) {
  field.share("floors");
  field("floor_seconds", finite_time(floors.any_placement),
        "The floor for any placement. Null if the other clocks leave no room.");
  field("placed_seconds", finite_time(floors.placed), "The floor for the best one");
  field("cache_aware_seconds", finite_time(floors.cache_aware),
        "The latter from cold chips at rated clocks, which rules nothing out");
}

void describe(Fields& field, const SystemResult::Measured& measured) {
  field.share("measured");
  describe(field, measured.latency);
  field("worst_case_estimate_seconds", measured.worst_case, "One run in a million, by a Gumbel fit. It is no bound.");
  field("below_floor", measured.below_floor, "The samples below the floor");
  field("late", measured.late, "The samples that miss the deadline");
}

void describe(Fields& field, const SystemResult::Stage& stage) {
  field("name", stage.name, name_in_file);
  field("processor", unless_empty(stage.processor), "Its processor, if it needs one");
  field("link", unless_empty(stage.link), "Its link, if it is a transfer");
  field("period_seconds", Seconds(stage.period), "The time between its runs");
  field("deadline_seconds", finite_time(stage.deadline), "Its deadline, if it has one");
  field.added("start_seconds", Seconds(stage.start), start_meaning);
  field("floor_seconds", Seconds(stage.floor), "Its hard floor");
  describe_estimate(field, stage.estimate);
  describe_even_routing(field, stage.even_routing);
  field("cache_aware_seconds", Seconds(stage.cache_aware), "Its bound from a cold chip");
  field("measured", stage.measured, "Its samples, if the file names any");
  field.added("workload", stage.workload, "Its model, if it has one");
}

void describe(Fields& field, const SystemResult::Crossing& crossing) {
  field("stage", crossing.stage, "The stage whose output it is");
  field("link", crossing.link, "The link");
  field("bytes", crossing.bytes, "Its size");
  field.added("start_seconds", Seconds(crossing.start), start_meaning);
  field("floor_seconds", Seconds(crossing.floor), "The least time");
}

void describe(Fields& field, const SystemResult::Chain& chain) {
  field("name", chain.name, name_in_file);
  field("from", chain.from, "Its first stage");
  field("to", chain.to, "Its last stage");
  field("deadline_seconds", finite_time(chain.deadline), "Its deadline, if it has one");
  field("latency", chain.latency, "The floors of its latency");
  field.added("tuned_estimate", chain.tuned,
              "Its latency with each model at its tuned estimate. Null if none has one.");
  field("measured", chain.measured, "Its samples, if the file names any");
}

void describe(Fields& field, const SystemResult::Clock& clock) {
  field("stage", clock.stage, "The stage");
  field("period_seconds", Seconds(clock.period), "The time between its runs");
  field("double_buffered", clock.double_buffered, "The floors of its period if runs overlap");
  field("single_buffered", clock.single_buffered, "The floors of its period if they take turns");
}

void describe(Fields& field, const SystemResult::Resource& resource) {
  static constexpr std::array<std::string_view, 3> kinds{"processor", "memory", "link"};
  field("name", resource.name, "Its name. A link's second direction is 'NAME (back)'.");
  field("kind", word(resource.kind, kinds), "Its kind");
  field("load", resource.load, "The least share of the time that it is busy");
  field("cache_aware_load", resource.cache_aware_load, "The same from cold chips");
}

void describe(Fields& field, const SystemResult::Processor& processor) {
  field("name", processor.name, name_in_file);
  field("device", processor.device, "The device's name, as --hw takes it");
  field.added("devices", processor.devices, "How many of those it has");
  field("scheduling", word(processor.scheduling, scheduling_names), "How stages share it");
  field("clock_share", processor.clock_share, "The highest share of its clock that the power budget allows");
  field.record("edf", "The demand test of earliest-deadline-first scheduling", [&] {
    describe_verdict(field, processor.is_impossible);
    field("demand", processor.demand.ratio, "The highest share of a window that is due within it");
    field("window_seconds", Seconds(processor.demand.window), "That window");
    field("complete", processor.demand.is_complete, "Whether every window was tested");
    field("demand_with_blocking", processor.demand_with_blocking,
          "The same with blocking. Null unless it cannot pre-empt.");
  });
}

void describe(Fields& field, const SystemResult& result) {
  static constexpr std::array<std::string_view, 2> bufferings{"single", "double"};
  field.version();
  field.record("system", "The system", [&] {
    field("source", result.source, source_meaning);
    field("name", result.name, name_in_file);
  });
  describe_verdict(field, result.binding.check.fails());
  field("rests_on_power_model", result.rests_on_power, "Whether it is impossible only with the power model");
  field("binding", result.binding, "The check with the highest ratio");
  field("placements", result.placements, "The product of the stages' choices of processor");
  field("buffering", word(result.is_double_buffered, bufferings), "As in the file");
  describe_needs(field, result.needed, result.further_needs);
  field("stages", result.stages, "In the best placement");
  field("crossings", result.crossings, "Outputs that cross a link");
  field("chains", result.chains, "Paths whose latency matters");
  field("clocks", result.clocks, "The stages that have a rate of their own");
  field("resources", result.resources, "What the stages share");
  field("processors", result.processors, "Each processor");
  field("checks", result.checks, "Each check with a ratio above zero");
  field.record("power", "By the power model", [&] {
    field("idle_watts", result.idle_watts, "With no work");
    field("least_watts", if_finite(result.least_watts), "The least mean that meets the rates");
    field("budget_watts", if_finite(result.power.budget_watts), "The budget, if there is one");
    field("thermal_watts", if_finite(result.power.thermal_watts), "What the thermal limit allows, if there is one");
  });
  describe_assumptions(field, result.caveats.assumptions);
  describe_warnings(field, result.caveats.warnings);
  describe_if_any(field, result.caveats.translations);
  describe_notes_if_any(field, result.notes);
}

}  // namespace solbound
