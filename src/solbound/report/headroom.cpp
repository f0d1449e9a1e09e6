#include "solbound/report/headroom.h"

#include "solbound/report/json.h"

namespace solbound {
namespace {

Json latency_json(const Latency& latency) {
  return {{"samples", latency.samples},
          {"min_seconds", latency.least.count()},
          {"median_seconds", latency.median.count()},
          {"mean_seconds", latency.mean.count()},
          {"p95_seconds", latency.p95.count()},
          {"p99_seconds", latency.p99.count()},
          {"max_seconds", latency.most.count()},
          {"jitter_seconds", latency.jitter ? Json(latency.jitter->count()) : Json()}};
}

Json room_json(Seconds time, const Bound& bound) {
  return {{"seconds", (time - bound.time).count()},
          {"factor", bound.time.count() > 0 ? Json(time / bound.time) : Json()}};
}

Json with_headroom(Analysis analysis, const Device& device, Fp32Policy policy, const Measurement& measurement) {
  auto& [report, bounds] = analysis;
  const Headroom found = find_headroom(bounds, device, policy, measurement);
  const Seconds time = found.latency.median;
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

std::string headroom_json(const Workload& workload, const std::string& source, const Device& device, Fp32Policy policy,
                          const Measurement& measurement) {
  return dumped(with_headroom(analysis_of(workload, source, device, policy), device, policy, measurement));
}

std::string headroom_json(const Generation& generation, const std::string& source, const Device& device,
                          Fp32Policy policy, const Measurement& measurement) {
  return dumped(with_headroom(analysis_of(generation, source, device, policy), device, policy, measurement));
}

}  // namespace solbound
