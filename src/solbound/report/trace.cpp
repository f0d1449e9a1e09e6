#include "solbound/report/trace.h"

#include <algorithm>
#include <cmath>

#include "solbound/report/gap_json.h"
#include "solbound/report/report.h"
#include "solbound/report/verdicts.h"
#include "solbound/trace/totals.h"

namespace solbound {
namespace {

template <class Enum>
std::string_view word_for(Enum value, std::initializer_list<std::string_view> words) {
  return std::data(words)[static_cast<std::size_t>(value)];
}

/// A mean of counts, without the last digits that summing has left.
double mean_count(double count) { return count < 1e6 ? std::round(count * 1e6) / 1e6 : std::round(count); }

Json whole_file_json(const Trace& trace, int chosen) {
  Json devices = Json::array();
  for (int k = 0; k < length(trace.devices); ++k) {
    devices.push_back({{"name", trace.devices[k].name},
                       {"kernels", kernel_count(trace, k)},
                       {"kernel_seconds", kernel_time(trace, k) / 1e9},
                       {"busy_seconds", busy_time(trace, k) / 1e9}});
  }
  Json steps = Json::array();
  for (const TracedStep& step : trace.steps)
    steps.push_back({{"name", step.name}, {"seconds", step.span.duration() / 1e9}, {"warm_up", step.is_warm_up}});
  Json json;
  json["format"] = trace.format;
  json["events"] = trace.events;
  json["kernels"] = kernel_count(trace);
  json["gpu_busy_seconds"] = busy_time(trace, chosen) / 1e9;
  json["device"] = devices.empty() ? Json() : Json(chosen);
  json["devices"] = devices;
  json["steps"] = steps;
  return json;
}

Json window_json(const Attribution& attribution) {
  Json json;
  json["kind"] = word_for(attribution.window.kind, {"steps", "step", "file"});
  json["steps"] = attribution.window.names;
  json["seconds"] = Json::array();
  for (const Seconds time : attribution.span_times) json["seconds"].push_back(time.count());
  json["set_apart_seconds"] = attribution.set_apart.count();
  json["launched_kernel_seconds"] = attribution.launched.count();
  json["bounded_kernel_seconds"] = attribution.bounded.count();
  json["macs"] = mean_count(attribution.macs);
  json["same_work_as_model"] = attribution.is_same_work ? Json(*attribution.is_same_work) : Json();
  return json;
}

Json gap_rows_json(const std::vector<GapRow>& rows, bool are_operators = false) {
  Json list = Json::array();
  for (const GapRow& each : rows) {
    const auto* const largest = std::ranges::max_element(each.causes.times);
    Json& row = list.emplace_back();
    row["name"] = each.name;
    if (are_operators) {
      row["operands"] = each.operands;
      row["kind"] = word_for(each.kind, {"contraction", "reduction", "pointwise", "layout", "other"});
      row["kernels"] = each.kernels;
    }
    row["calls"] = mean_count(each.calls);
    row["measured_seconds"] = each.measured.count();
    row["wall_seconds"] = each.wall.count();
    row["bound_seconds"] = each.bound.count();
    row["gap_seconds"] = each.causes.total().count();
    row["cause"] = *largest > Seconds{} ? Json(cause_names[largest - each.causes.times.data()]) : Json();
    row["macs"] = mean_count(each.macs);
    row["nominal_macs"] = mean_count(each.nominal_macs);
    row["vector_ops"] = mean_count(each.vector_ops);
    row["bytes"] = mean_count(each.bytes);
    row["module"] = each.module;
    row["source"] = each.source;
    row["no_bound"] = each.reason.empty() ? Json() : Json(each.reason);
  }
  return list;
}

Work traced_work(const TracedOperators& operators) {
  Work priced;
  for (const TracedOperator& each : operators.distinct) {
    if (!each.pass) continue;
    for (const Work::Item& item : each.pass->graph().cost.work.items()) priced.add({item.kind, item.dtype, 1});
  }
  return priced;
}

}  // namespace

Json gap_json(const GapSplit& gap) {
  Json json;
  json["measured_seconds"] = gap.measured.count();
  json["bound_seconds"] = gap.bound.count();
  json["bound"] = word_for(gap.basis, {"operator_floors", "cache_aware", "hard_floor"});
  for (std::size_t k = 0; k < cause_names.size(); ++k) json["causes"][cause_names[k]] = gap.causes.times[k].count();
  json["fusion"] = {{"seconds", gap.fusion_saving.count()}, {"estimate", gap.basis == GapSplit::Basis::OperatorFloors}};
  set_needs(json, gap.needed);
  json["violations"] = Json::array();
  for (const Violation& each : gap.violations) {
    json["violations"].push_back({{"kind", word_for(each.kind, {"call", "step", "run"})},
                                  {"name", each.name},
                                  {"operands", each.operands},
                                  {"count", each.count},
                                  {"measured_seconds", each.measured.count()},
                                  {"floor_seconds", each.floor.count()},
                                  {"reason", each.reason.empty() ? Json() : Json(each.reason)}});
  }
  return json;
}

Json trace_fields(const Trace& trace, const Attribution& attribution) {
  Json json;
  json["trace"] = whole_file_json(trace, attribution.device);
  json["window"] = window_json(attribution);
  json["gap"] = gap_json(attribution.gap);
  json["unattributed"] = Json::array();
  for (const auto& [reason, remedy, time] : attribution.unexplained)
    json["unattributed"].push_back({{"reason", reason}, {"remedy", remedy}, {"seconds", time.count()}});
  json["assumptions"] = Json::array();
  for (const Assumption& each : attribution.assumptions) json["assumptions"].push_back(assumption_json(each));
  json["warnings"] = attribution.warnings;
  json["operators"] = gap_rows_json(attribution.operators, true);
  json["kernels"] = gap_rows_json(attribution.kernels);
  json["modules"] = gap_rows_json(attribution.modules);
  json["host"] = Json::array();
  for (const auto& [name, time] : attribution.host) json["host"].push_back({{"name", name}, {"seconds", time.count()}});
  return json;
}

std::string trace_json(const Trace& trace, const TracedOperators& operators, const std::string& source,
                       const Device* device, const GapOptions& options) {
  Json report;
  report["schema"] = report_schema;
  report["workload"] = {{"source", source}};
  report["hardware"] = device != nullptr ? hardware_json(*device, traced_work(operators), options.policy) : Json();
  const Attribution attribution = attribute_gap(trace, operators, device, options);
  const GapSplit& gap = attribution.gap;
  const bool has_bound = options.model || attribution.bounded > Seconds{};
  report["efficiency"] = has_bound && gap.measured > Seconds{} ? Json(gap.bound / gap.measured) : Json();
  report.update(trace_fields(trace, attribution));
  return dumped(report);
}

}  // namespace solbound
