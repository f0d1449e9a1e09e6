#include "solbound/report/plan.h"

#include <algorithm>

#include "solbound/report/json.h"
#include "solbound/report/report.h"
#include "solbound/report/verdicts.h"
#include "solbound/support/text.h"

namespace solbound {
namespace {

void append_unseen(Json& list, const Json& items) {
  for (const Json& item : items) {
    if (std::ranges::find(list, item) == list.end()) list.push_back(item);
  }
}

Json plan_fields(const PlanSubject& subject, const std::string& source, Fp32Policy policy) {
  Json json{{"schema", report_schema},
            {"workload", {{"source", source}, {"per", subject.per()}}},
            {"fp32", fp32_policy_names[static_cast<std::size_t>(policy)]}};
  json.update(workload_fields(subject.timed()));
  json["workload"]["batch"] = subject.batch();
  const MemoryUse memory = subject.memory();
  json["memory"] = {{"weight_bytes", memory.weights.value},
                    {"resident_bytes", memory.resident.value},
                    {"least_resident_bytes", subject.least_resident().value},
                    {"peak_live_bytes", memory.peak.value}};
  return json;
}

Json standing_json(const DeviceResult& result) {
  Json bounds;
  for (const auto& [name, member] : named_bounds) bounds[name] = (result.bounds.*member).time.count();
  return {{"seconds", result.chosen.time.count()},
          {"bottleneck", limit_word(result.chosen.bottleneck())},
          {"bound_seconds", bounds},
          {"fits", or_null(result.fits())},
          {"tight_fit", result.is_tight_fit},
          {"memory_share", or_null(result.memory_share)},
          {"per_second", or_null(result.per_second)},
          {"per_second_per_watt", or_null(result.per_second_per_watt)},
          {"weak", result.weak}};
}

Json peak_assumptions_json(const DeviceResult& result) {
  Json list = Json::array();
  for (const Assumption& each : result.assumptions) list.push_back(assumption_json(each));
  return list;
}

Json device_row_json(const Device& device, const DeviceResult& result) {
  Json row{{"name", device.name}, {"title", device.title}};
  row.update(standing_json(result));
  row["assumptions"] = peak_assumptions_json(result);
  return row;
}

Json resources_json(const Resources& resources) {
  return {{"flops_per_second", resources.flops},
          {"vector_ops_per_second", resources.vector_ops},
          {"bytes_per_second", resources.bandwidth}};
}

bool is_of_chip_state(CreditKind kind) { return kind == CreditKind::WarmChip || kind == CreditKind::HighestClock; }

Json screened_json(const ScreenedDevice& screened) {
  Json row = device_row_json(*screened.device, screened.result);
  Json reasons = Json::array();
  if (screened.is_ruled_out && screened.factor > 1)
    reasons.push_back(screened.result.chosen.bottleneck() == Bottleneck::Compute ? "compute" : "bandwidth");
  if (!screened.result.fits().value_or(true)) reasons.push_back("capacity");
  row.update({{"bytes_per_second", screened.device->bandwidth.value},
              {"on_chip_bytes", static_cast<Int>(screened.device->on_chip_bytes())},
              {"bound", screened.bound.name},
              {"factor", screened.factor},
              {"ruled_out", screened.is_ruled_out},
              {"ruled_out_by", reasons},
              {"proven", screened.is_ruled_out},
              {"needs_warm_chip", std::ranges::any_of(screened.needed, is_of_chip_state)},
              {"needed_efficiency", or_null(screened.needed_efficiency)}});
  set_needs(row, screened.needed);
  if (screened.needed_efficiency)
    row["needs"].push_back(text("{:.3g}% of the speed of light", 100 * *screened.needed_efficiency));
  if (!screened.is_ruled_out && screened.result.is_tight_fit) row["needs"].push_back(tight_fit_phrase);
  return row;
}

Json axis_value_json(const SweepAxis& axis, double value) {
  if (axis.kind == SweepAxis::Kind::Word) return axis.words[static_cast<std::size_t>(value)];
  return axis.kind == SweepAxis::Kind::Whole ? Json(static_cast<Int>(value)) : Json(value);
}

Json place_json(const std::vector<SweepAxis>& axes, const GridPlace& place) {
  Json json = Json::object();
  for (std::size_t k = 0; k < axes.size(); ++k) json[axes[k].name] = axis_value_json(axes[k], place[k]);
  return json;
}

Json flip_json(const std::vector<SweepAxis>& axes, const BottleneckFlip& flip) {
  const SweepAxis& axis = axes[flip.axis];
  Json others = place_json(axes, flip.at);
  others.erase(axis.name);
  return {{"axis", axis.name},
          {"at", others},
          {"last", axis_value_json(axis, flip.at[flip.axis])},
          {"first", axis_value_json(axis, flip.next)},
          {"from", limit_word(flip.from)},
          {"to", limit_word(flip.from == Bottleneck::Memory ? Bottleneck::Compute : Bottleneck::Memory)},
          {"exact", flip.is_located}};
}

}  // namespace

std::string provision_json(const PlanSubject& subject, const std::string& source, const ProvisionTarget& target,
                           const std::vector<Device>& devices, Fp32Policy policy) {
  const Provision found = find_provision(subject, target, devices, policy);
  Json json = plan_fields(subject, source, policy);
  json["target"] = {{"seconds", target.time.count()}, {"efficiency", or_null(target.efficiency)}};
  for (std::size_t k = 0; k < named_bounds.size(); ++k) {
    const RequiredResources& required = found.required[k];
    Json& row = json["required"][named_bounds[k].name] = resources_json(required.together);
    row.update({{"memory_bytes", required.memory.value},
                {"on_chip_bytes", or_null(required.on_chip)},
                {"alone", resources_json(required.alone)}});
  }
  for (const auto& [on_chip, cold, warm] : found.trade) {
    json["trade"].push_back({{"on_chip_bytes", static_cast<Int>(on_chip)},
                             {"cache_aware_bytes_per_second", cold},
                             {"hard_floor_bytes_per_second", warm}});
  }
  json["devices"] = Json::array();
  for (const ScreenedDevice& each : found.devices) json["devices"].push_back(screened_json(each));
  return dumped(json);
}

std::string comparison_json(const PlanSubject& subject, const std::string& source, const std::vector<Device>& devices,
                            Fp32Policy policy, NamedBound bound, const PriceList& prices) {
  Json json = plan_fields(subject, source, policy);
  json["bound"] = bound.name;
  json["prices"] = nullptr;
  json["devices"] = Json::array();
  for (const auto& [device, result, price, per_dollar] : compare_devices(subject, devices, policy, bound, prices)) {
    Json row = device_row_json(*device, result);
    const Figure* power = device->find("power");
    row.update({{"watts", power != nullptr ? Json(power->value) : Json()},
                {"price", or_null(price)},
                {"per_dollar", or_null(per_dollar)}});
    json["devices"].push_back(std::move(row));
    if (price) json["prices"] = prices.is_hourly ? "hourly" : "purchase";
  }
  return dumped(json);
}

std::string grid_json(const std::vector<SweepAxis>& axes, const SubjectAt& subject_at, const std::string& source,
                      const Device& device, Fp32Policy policy, NamedBound bound, bool locates_sizes) {
  Json json;
  const SubjectAt noting = [&](const GridPlace& place) {
    PlanSubject subject = subject_at(place);
    const Json fields = plan_fields(subject, source, policy);
    if (json.is_null()) json = fields;
    for (const char* list : {"assumptions", "warnings"}) append_unseen(json[list], fields[list]);
    return subject;
  };
  const SweptGrid grid = sweep_grid(axes, noting, device, policy, bound, locates_sizes);
  // These differ from point to point.
  for (const char* key : {"work", "memory"}) json.erase(key);
  json["workload"].erase("batch");
  json["hardware"] = {{"name", device.name}, {"title", device.title}};
  json["bound"] = bound.name;
  for (const SweepAxis& axis : axes) json["axes"].push_back(axis.name);
  Json points = Json::array();
  for (const auto& [at, result] : grid.points) {
    points.emplace_back(Json{{"at", place_json(axes, at)}}).update(standing_json(result));
    append_unseen(json["assumptions"], peak_assumptions_json(result));
  }
  json["points"] = std::move(points);
  json["flips"] = Json::array();
  for (const BottleneckFlip& flip : grid.flips) json["flips"].push_back(flip_json(axes, flip));
  return dumped(json);
}

}  // namespace solbound
