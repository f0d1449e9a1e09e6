#include "solbound/report/advice.h"

#include "solbound/report/gap_json.h"
#include "solbound/report/verdicts.h"
#include "solbound/support/text.h"

namespace solbound {
namespace {

Json opportunity_json(const Opportunity& each, Seconds time) {
  const auto words = [](const std::string& value) { return value.empty() ? Json() : Json(value); };
  return {{"kind", each.kind},
          {"alters", alters_names[static_cast<std::size_t>(each.alters)]},
          {"change", each.change},
          {"saved_seconds", each.saving.count()},
          {"saved_share", each.saving / time},
          {"bound", each.bound},
          {"before_seconds", each.before.count()},
          {"after_seconds", each.after.count()},
          {"measured_seconds", each.measured ? Json(each.measured->count()) : Json()},
          {"cache_aware_saved_seconds", each.limit_gain.count()},
          {"count", each.count},
          {"pass", words(each.pass)},
          {"option", words(each.option)},
          {"kernels", each.kernels},
          {"sources", each.sources},
          {"modules", each.modules}};
}

std::string with_advice(const Json& analysis, const Advice& advice, const Json& traced_device = {}) {
  Json report;
  for (const char* key : {"schema", "workload", "hardware", "bounds", "credits", "generation", "coverage",
                          "translations", "assumptions", "warnings"})
    report[key] = analysis[key];
  report["seconds"] = advice.time.count();
  report["is_measured"] = advice.is_measured;
  set_needs(report, advice.needed);
  report["traced_device"] = traced_device;
  report["stop_tuning"] = advice.stop.empty() ? Json() : Json(advice.stop);
  report["opportunities"] = Json::array();
  for (const Opportunity& each : advice.opportunities)
    report["opportunities"].push_back(opportunity_json(each, advice.time));
  report["notes"] = advice.notes;
  return dumped(report);
}

}  // namespace

std::string advice_json(const Pass& workload, const std::string& source, const Device& device,
                        const AdviceOptions& options, const Trace* trace, const std::string& step) {
  Analysis analysis = analysis_of(workload, source, device, options.policy);
  auto& [report, bounds] = analysis;
  std::optional<Attribution> run;
  Json traced_device;
  if (trace != nullptr) {
    const ModelBounds model = model_bounds(analysis);
    run = attribute_gap(*trace, find_traced_operators(*trace), &device, {step, std::nullopt, options.policy, model});
    traced_device = trace->devices.empty() ? "CPU" : trace->devices[run->device].name;
    const Json fields = trace_fields(*trace, *run);
    for (const char* key : {"assumptions", "warnings"})
      report[key].insert(report[key].end(), fields[key].begin(), fields[key].end());
  }
  return with_advice(report, find_advice({{workload, workload}}, false, bounds, device, options, run ? &*run : nullptr),
                     traced_device);
}

std::string advice_json(const Generation& generation, const std::string& source, const Device& device,
                        const AdviceOptions& options, const Trace* trace, const std::string& /*step*/) {
  if (trace != nullptr) {
    fail(
        "a language model's bounds are for a whole request, which is not what a trace's step holds. Give the "
        "request's latency as --measured, or one pass as FILE.py:NAME");
  }
  const auto [report, bounds] = analysis_of(generation, source, device, options.policy);
  const Phases passes = stretches_of(generation);
  return with_advice(report, find_advice(passes, true, bounds, device, options));
}

}  // namespace solbound
