#include "solbound/report/saved.h"

#include <nlohmann/json.hpp>

#include "solbound/support/text.h"

namespace solbound {
namespace {

using Json = nlohmann::ordered_json;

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

}  // namespace

SavedResult read_saved_result(std::string_view json_text) {
  constexpr std::string_view way_out = "save one with --save or --json of `solbound headroom`, `trace` or `analyze`";
  try {
    Json report = Json::parse(json_text);
    if (!report.contains("schema") || !(report.contains("bounds") || report.contains("gap")))
      fail("it is not a solbound result; {}", way_out);
    if (report["schema"] != result_format_version) {
      fail("it has schema {}, and this solbound reads {}; save it again with this version", report["schema"].dump(),
           result_format_version);
    }
    return saved_result_in(report);
  } catch (const Json::parse_error& error) {
    fail("it is not JSON, or is cut off at byte {}; {}", error.byte, way_out);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    fail("it is not a whole result ({}); {}", message.substr(message.find(' ') + 1), way_out);
  }
}

}  // namespace solbound
