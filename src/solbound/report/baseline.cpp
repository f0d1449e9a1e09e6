#include "solbound/report/baseline.h"

#include "solbound/report/json.h"
#include "solbound/report/report.h"
#include "solbound/support/text.h"

namespace solbound {
namespace {

std::optional<double> saved_figure(const Json& value) {
  if (value.is_null()) return std::nullopt;
  const double figure = value.get<double>();
  if (figure < 0) fail("it has the figure {}, and no saved result has one below zero", figure);
  return figure;
}

// A key that is absent reads as null.
SavedResult saved_result_in(Json& report) {
  SavedResult result;
  result.source = report["workload"].at("source");
  result.device = report["hardware"].is_null() ? "unknown" : report["hardware"].at("name");
  result.fp32 = report["hardware"].is_null() ? "" : report["hardware"].value("fp32", "");
  result.efficiency = saved_figure(report["efficiency"]);
  Json& gap = report["gap"];
  const bool has_model = report.contains("bounds");
  if (has_model) result.macs = saved_figure(report["work"].at("macs"));
  result.bound = saved_figure(has_model ? report["bounds"].at("cache_aware").at("seconds") : gap.at("bound_seconds"));
  if (!gap.is_null()) {
    result.measured = saved_figure(gap.at("measured_seconds"));
    result.has_violation = !gap.at("violations").empty();
    for (const auto& [cause, seconds] : gap.at("causes").items()) result.causes[cause] = seconds;
  }
  if (Json& latency = report["latency"]; !latency.is_null()) {
    result.has_violation |= latency.at("min_seconds") < report["bounds"].at("hard_floor").at("seconds");
  }
  result.has_timed_kernels = !report["trace"].is_null();
  // A trace of a CPU has operators and no kernels.
  for (const Json& row : report[result.has_timed_kernels && report["kernels"].empty() ? "operators" : "kernels"])
    result.kernels[row.at("name")] +=
        (result.has_timed_kernels ? row.at("measured_seconds") : row.at("unfused").at("seconds")).get<double>();
  return result;
}

Json change_json(const Change& change) {
  return {{"before", or_null(change.before)},
          {"after", or_null(change.after)},
          {"change", or_null(change.absolute())},
          {"relative", or_null(change.relative())}};
}

Json changes_json(const std::vector<Change>& changes) {
  Json list = Json::array();
  for (const Change& each : changes) {
    Json& row = list.emplace_back();
    row["name"] = each.name;
    row.update(change_json(each));
  }
  return list;
}

}  // namespace

SavedResult read_saved_result(std::string_view json_text) {
  constexpr std::string_view way_out = "save one with --save or --json of `solbound headroom`, `trace` or `analyze`";
  try {
    Json report = Json::parse(json_text);
    if (!report.contains("schema") || !(report.contains("bounds") || report.contains("gap")))
      fail("it is not a solbound result; {}", way_out);
    if (report["schema"] != report_schema) {
      fail("it has schema {}, and this solbound reads {}; save it again with this version", dumped(report["schema"]),
           report_schema);
    }
    return saved_result_in(report);
  } catch (const Json::parse_error& error) {
    fail("it is not JSON, or is cut off at byte {}; {}", error.byte, way_out);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    fail("it is not a whole result ({}); {}", message.substr(message.find(' ') + 1), way_out);
  }
}

std::string difference_json(const SavedResult& before, const SavedResult& after) {
  const Comparison found = compare_results(before, after);
  Json json;
  json["schema"] = report_schema;
  json["before"] = {{"source", before.source}, {"hardware", before.device}};
  json["after"] = {{"source", after.source}, {"hardware", after.device}};
  json["measured_seconds"] = change_json(found.measured);
  json["bound_seconds"] = change_json(found.bound);
  json["efficiency"] = change_json(found.efficiency);
  json["causes"] = changes_json(found.causes);
  json["kernel_times"] = after.has_timed_kernels ? "measured" : "unfused";
  json["kernels"] = changes_json(found.kernels);
  json["warnings"] = found.warnings;
  return dumped(json);
}

}  // namespace solbound
