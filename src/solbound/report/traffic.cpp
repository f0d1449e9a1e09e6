#include <algorithm>
#include <map>

#include "solbound/bounds/curve.h"
#include "solbound/bounds/schedule/search.h"
#include "solbound/ir/print.h"
#include "solbound/report/json.h"
#include "solbound/report/report.h"
#include "solbound/support/text.h"
#include "solbound/support/units.h"

namespace solbound {
namespace {

constexpr std::array<std::string_view, 3> reason_names{"sweeps", "statistic", "reuse"};
constexpr std::array<std::string_view, 3> stage_names{"resident", "tiled", "stepwise"};

Json site_json(const Program& program, int kernel) {
  const Kernel named = kernel == none ? Kernel{} : program.kernels[kernel];
  const Site site = named.site ? *named.site : Site{};
  return {{"kernel", named.name}, {"module", site.module}, {"source", site.source}};
}

Json forced_json(const Program& program, const Printer& printer, const std::vector<Forced>& all) {
  Json list = Json::array();
  for (const Forced& forced : all) {
    Json& row = list.emplace_back(site_json(program, forced.kernel));
    row["reason"] = reason_names[static_cast<std::size_t>(forced.reason)];
    row["bytes"] = forced.bytes.value;
    for (const TensorId root : forced.roots) {
      if (program.tensors[root].is_external()) row["tensors"].push_back(printer.name(root));
    }
  }
  return list;
}

Json spills_json(const Dataflow& flow, const Printer& printer, const Schedule& schedule) {
  std::vector<std::pair<TensorId, double>> spills;
  for (const Stage& stage : schedule.stages) spills = join(std::move(spills), stage.spills);
  std::erase_if(spills, [](const auto& spill) { return spill.second == 0; });
  std::ranges::stable_sort(spills, std::greater(), &std::pair<TensorId, double>::second);
  Json list = Json::array();
  for (const auto& [tensor, bytes] : spills) {
    Json& row = list.emplace_back(site_json(flow.program, flow.kernel(flow.writers(tensor).back())));
    row["tensor"] = printer.name(tensor);
    row["bytes"] = std::llround(bytes);
  }
  return list;
}

Json stages_json(const Dataflow& flow, const Printer& printer, const Schedule& schedule) {
  Json list = Json::array();
  for (const Stage& stage : schedule.stages) {
    Json loops = Json::array();
    for (const auto& [einsum, axis, first, extent, tile] : stage.loops) {
      if (tile == extent) continue;
      loops.push_back({{"tensor", printer.name(einsum == none ? stage.tensors.back() : flow.einsum(einsum).tensors[0])},
                       {einsum == none ? "coordinate" : "axis", axis},
                       {"extent", extent},
                       {"tile", tile}});
    }
    Json& row = list.emplace_back();
    row["kind"] = stage_names[static_cast<std::size_t>(stage.kind)];
    for (const TensorId tensor : stage.tensors) row["tensors"].push_back(printer.name(tensor));
    row["loops"] = std::move(loops);
    row["online"] = stage.is_online;
    row["bytes"] = std::llround(stage.traffic);
    row["space_bytes"] = std::llround(stage.space);
  }
  return list;
}

std::optional<Bytes> attainable(const Pass& workload, double capacity, KeptProofs& proofs) {
  Dataflow& flow = proofs.flow(workload.lifted());
  const std::optional<Schedule> schedule = ScheduleSearch(flow).find(capacity);
  return schedule ? std::optional(schedule->bytes) : std::nullopt;
}

}  // namespace

Json traffic_json(const Phases& phases, const Bounds& all, const Bounds& first, double capacity, KeptProofs& proofs) {
  if (capacity == 0) return {};
  const Pass& workload = phases[0].first;
  Dataflow& flow = proofs.flow(workload.lifted());
  const std::optional<Schedule> found = ScheduleSearch(flow).find(capacity);
  bool is_attained = found.has_value();
  Bytes sum = found ? found->bytes : Bytes{};
  // The schedule of a phase's last pass serves the earlier ones, which have less to do.
  for (const Phase& phase : part(phases, 1)) {
    const std::optional<Bytes> each = attainable(phase.last, capacity, proofs);
    is_attained &= each.has_value();
    sum += Bytes{checked_mul(each.value_or(Bytes{}).value, phase.passes)};
  }
  const Printer printer(workload.program());
  const Schedule nothing;
  const Schedule& schedule = found ? *found : nothing;
  return {{"on_chip_bytes", std::llround(capacity)},
          {"proven_bytes", all.cache_aware.bytes().value},
          {"attainable_bytes", is_attained ? Json(sum.value) : Json()},
          {"serial_phases", first.serial_phases},
          {"forced", forced_json(flow.program, printer, first.forced)},
          {"spills", spills_json(flow, printer, schedule)},
          {"schedule", stages_json(flow, printer, schedule)}};
}

std::string curve_json(const Pass& workload, const std::string& source, const Device* device,
                       const std::vector<std::string>& capacities) {
  const Bytes own{device != nullptr ? std::llround(device->on_chip_bytes()) : 0};
  std::vector<Bytes> further(own.value > 0 ? 1 : 0, own);
  for (const std::string& written : capacities) further.push_back({std::llround(parse_capacity(written))});
  Json points = Json::array();
  for (const CurvePoint& point : traffic_curve(workload, further)) {
    Json knees = Json::array();
    if (point.is_proven_knee) knees.push_back("proven");
    if (point.is_attainable_knee) knees.push_back("attainable");
    points.push_back({{"on_chip_bytes", point.capacity.value},
                      {"proven_bytes", point.proven.value},
                      {"attainable_bytes", point.attainable ? Json(point.attainable->value) : Json()},
                      {"knees", knees}});
  }
  return dumped({{"schema", report_schema},
                 {"workload", {{"source", source}}},
                 {"hardware", device != nullptr ? Json{{"name", device->name}, {"on_chip_bytes", own.value}} : Json()},
                 {"fused_bytes", workload.graph().cost.bytes().value},
                 {"opaque_operators", workload.opaque().size()},
                 {"points", points}});
}

}  // namespace solbound
