#include "solbound/diagnose/baseline.h"

#include <algorithm>
#include <cmath>

#include "solbound/support/text.h"

namespace solbound {
namespace {

// A result that is exactly at its limit passes, whichever way the division rounds.
constexpr double gate_rounding = 1e-12;

std::vector<Change> changes_by_name(std::map<std::string, double> before, std::map<std::string, double> after) {
  for (const auto& each : after) before.try_emplace(each.first);
  std::vector<Change> changes;
  for (const auto& [name, seconds] : before) {
    if (seconds != 0 || after[name] != 0) changes.push_back({name, seconds, after[name]});
  }
  std::ranges::stable_sort(changes, std::greater{},
                           [](const Change& each) { return std::abs(each.absolute().value_or(0)); });
  return changes;
}

std::vector<std::string> unlike_results(const SavedResult& before, const SavedResult& after) {
  std::vector<std::string> found;
  if (before.device != after.device)
    found.push_back(text("The devices differ: {} and {}.", before.device, after.device));
  if (before.macs && after.macs) {
    if (before.macs != after.macs)
      found.push_back(text("The workloads differ: {:.0f} MACs and {:.0f}.", *before.macs, *after.macs));
    // Two traces of one workload always have two names, but two models need not.
    if (before.source != after.source)
      found.push_back(text("The workloads differ: {} and {}.", before.source, after.source));
  } else if (before.macs || after.macs) {
    found.emplace_back("One bound is of a model and one of a trace's operators, so the efficiencies do not compare.");
  }
  if (before.device == after.device && before.fp32 != after.fp32) {
    found.push_back(text("The bounds differ in --fp32: {} and {}.", before.fp32, after.fp32));
  } else if (found.empty() && std::abs(Change{"", before.bound, after.bound}.relative().value_or(0)) > 0.01) {
    found.emplace_back("The bounds differ, so the workload or the device's figures have changed.");
  }
  if (before.has_violation) found.emplace_back("The earlier result has an impossible time, below its hard floor.");
  if (after.has_violation) found.emplace_back("The later result has an impossible time, below its hard floor.");
  return found;
}

}  // namespace

std::optional<double> Change::absolute() const {
  return before && after ? std::optional(*after - *before) : std::nullopt;
}

std::optional<double> Change::relative() const {
  return before && after && *before > 0 ? std::optional((*after - *before) / *before) : std::nullopt;
}

Difference compare_results(const SavedResult& before, const SavedResult& after) {
  Difference found{.before = before,
                   .after = after,
                   .measured = {"measured", before.measured, after.measured},
                   .bound = {"bound", before.bound, after.bound},
                   .efficiency = {"efficiency", before.efficiency, after.efficiency},
                   .causes = {},
                   .kernels = {},
                   .warnings = unlike_results(before, after)};
  if (before.has_timed_kernels != after.has_timed_kernels) {
    found.warnings.emplace_back("Only one result is from a trace, so causes and kernels are not compared.");
    return found;
  }
  if (before.measured && after.measured) found.causes = changes_by_name(before.causes, after.causes);
  found.kernels = changes_by_name(before.kernels, after.kernels);
  return found;
}

Verdict check_efficiency(const SavedResult& result, double least) {
  if (result.has_violation) return {false, "a time below its hard floor is impossible, and cannot pass --fail-under"};
  if (!result.efficiency)
    fail("--fail-under needs a measured time and a bound, as `solbound headroom` and `solbound trace` give them");
  const bool passed = *result.efficiency >= least * (1 - gate_rounding);
  return {passed, text("efficiency is {:.4g}%, {} {:g}%", 100 * *result.efficiency, passed ? "not under" : "under",
                       100 * least)};
}

Verdict check_regression(const SavedResult& before, const SavedResult& after, double most) {
  if (before.has_violation || after.has_violation)
    return {false, "a time below its hard floor is impossible, and cannot pass --max-regression"};
  const Change change = before.measured || after.measured ? Change{"time", before.measured, after.measured}
                                                          : Change{"bound", before.bound, after.bound};
  const std::optional<double> growth = change.relative();
  if (!growth) fail("--max-regression needs a {} greater than zero in both results", change.name);
  return {*growth <= most + gate_rounding,
          text("the {} changed by {:+.4g}%, and the limit is +{:g}%", change.name, 100 * *growth, 100 * most)};
}

void describe(Fields& field, const Change& change) {
  field("before", change.before, "The earlier figure. Null if the result lacks it.");
  field("after", change.after, "The later figure");
  field.with_sign("change", change.absolute(), "The later less the earlier");
  field.with_sign("relative", change.relative(), "The change over the earlier figure");
}

void describe(Fields& field, const SavedResult& result) {
  field.share("saved_result");
  field("source", result.source, "The target or file, as it was given");
  field("hardware", result.device, "The device's name, as --hw takes it");
}

void describe(Fields& field, const Difference& difference) {
  static constexpr std::array<std::string_view, 2> kinds{"unfused", "measured"};
  const auto describe_part = [&](const Change& change) {
    field.share("part_change");
    field("name", change.name, "The cause or kernel, whose figures are seconds");
    describe(field, change);
  };
  field.version();
  field("before", difference.before, "The earlier result");
  field("after", difference.after, "The later result");
  field("measured_seconds", difference.measured, "The measured time");
  field("bound_seconds", difference.bound, "The bound");
  field("efficiency", difference.efficiency, "The bound over the time");
  field.list("causes", difference.causes, "By cause, the largest change first", describe_part);
  field("kernel_times", word(difference.after.has_timed_kernels, kinds), "Which times the kernels have");
  field.list("kernels", difference.kernels, "By kernel, the largest change first", describe_part);
  field("warnings", difference.warnings, "Ways in which the two do not compare");
}

}  // namespace solbound
