#include "solbound/report/power.h"

#include "solbound/report/json.h"

namespace solbound {
namespace {

Json power_level_json(const PowerLevel& level) {
  return {{"samples", level.samples},
          {"seconds", or_null(level.seconds)},
          {"mean_watts", level.mean_watts},
          {"least_watts", level.least_watts},
          {"peak_watts", level.peak_watts}};
}

Json throttling_json(const Throttling& found) {
  Json reasons = Json::object();
  for (const auto& [reason, share] : found.reasons) reasons[reason] = share;
  return {{"throttled", or_null(found.is_throttled)},
          {"highest_hertz", or_null(found.highest_hertz)},
          {"least_hertz", or_null(found.least_hertz)},
          {"slowed_share", found.highest_hertz ? Json(found.slowed_share) : Json()},
          {"peak_celsius", or_null(found.peak_celsius)},
          {"reasons", reasons},
          {"evidence", found.evidence}};
}

}  // namespace

std::string power_json(const PowerLog& log, std::optional<double> seconds, std::optional<double> flops) {
  const PowerUse use = power_use(log, seconds, flops);
  Json devices = Json::array();
  for (const DevicePower& device : use.devices) {
    devices.push_back({{"name", device.name},
                       {"counted", device.is_counted},
                       {"log", power_level_json(device.whole)},
                       {"run", power_level_json(device.run)},
                       {"idle", device.idle ? power_level_json(*device.idle) : Json()},
                       {"rule", device.rule},
                       {"throttling", throttling_json(device.throttling)}});
  }
  return dumped({{"source", log.source},
                 {"format", log.format},
                 {"measures", log.measures},
                 {"run_watts", use.run_watts},
                 {"idle_watts", or_null(use.idle_watts)},
                 {"joules_per_inference", or_null(use.joules_per_inference)},
                 {"joules_above_idle", or_null(use.joules_above_idle)},
                 {"flops_per_joule", or_null(use.flops_per_joule)},
                 {"devices", devices},
                 {"notes", use.notes}});
}

}  // namespace solbound
