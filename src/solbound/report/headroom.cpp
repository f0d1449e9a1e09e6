#include "solbound/report/headroom.h"

#include "solbound/report/gap_json.h"
#include "solbound/report/latency_json.h"

namespace solbound {
namespace {

Json room_json(Seconds time, const Bound& bound) {
  return {{"seconds", (time - bound.time).count()},
          {"factor", bound.time.count() > 0 ? Json(time / bound.time) : Json()}};
}

/// The trace's measured kernels and modules replace the model's bounded ones.
Measurement add_trace(Json& report, const ModelBounds& model, const Device& device, const HeadroomOptions& options) {
  const Trace& trace = *options.trace;
  const Attribution attribution =
      attribute_gap(trace, find_traced_operators(trace), &device,
                    {.step = options.step, .device = options.device, .policy = options.policy, .model = model});
  Json fields = trace_fields(trace, attribution);
  for (const char* key : {"assumptions", "warnings"})
    fields[key].insert(fields[key].begin(), report[key].begin(), report[key].end());
  report.update(fields);
  Measurement steps = options.measurement;
  steps.samples = attribution.span_times;
  // The causes are means, so only the mean time adds up with them.
  steps.typical = attribution.gap.measured;
  return steps;
}

Json with_headroom(Analysis analysis, const Device& device, const HeadroomOptions& options) {
  auto& [report, bounds] = analysis;
  const ModelBounds model = model_bounds(analysis);
  report["trace"] = nullptr;
  const Measurement measurement =
      options.trace != nullptr ? add_trace(report, model, device, options) : options.measurement;
  const Headroom found = find_headroom(bounds, device, options.policy, measurement);
  const Seconds time = found.time;
  if (options.trace == nullptr) report["gap"] = gap_json(bare_gap(time, model));
  report["latency"] = latency_json(found.latency);
  report["efficiency"] = or_null(found.efficiency);
  report["headroom"] = {{"unfused", room_json(time, bounds.unfused)},
                        {"fused", room_json(time, bounds.fused)},
                        {"cache_aware", room_json(time, bounds.cache_aware)},
                        {"hard_floor", room_json(time, bounds.hard_floor)}};
  report["impossible"] = found.is_impossible();
  report["reasons"] = found.impossible_because;
  report["baseline_seconds"] = measurement.baseline ? Json(measurement.baseline->count()) : Json();
  report["score"] = or_null(found.score);
  report["notes"] = found.notes;
  for (const std::string& each : found.warnings) report["warnings"].push_back(each);
  return std::move(report);
}

}  // namespace

std::string headroom_json(const Pass& workload, const std::string& source, const Device& device,
                          const HeadroomOptions& options) {
  return dumped(with_headroom(analysis_of(workload, source, device, options.policy), device, options));
}

std::string headroom_json(const Generation& generation, const std::string& source, const Device& device,
                          const HeadroomOptions& options) {
  return dumped(with_headroom(analysis_of(generation, source, device, options.policy), device, options));
}

}  // namespace solbound
