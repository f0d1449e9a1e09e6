#include "solbound/report/parallel.h"

#include <algorithm>
#include <map>
#include <utility>

#include "solbound/plan/parallel/floor.h"
#include "solbound/report/verdicts.h"
#include "solbound/support/text.h"

namespace solbound {
namespace {

Json shared_bound_json(const SharedBound& bound) {
  const char* on_device = bound.compute_time > bound.memory_time ? "compute" : "memory";
  return {{"seconds", bound.time.count()},
          {"bottleneck",
           bound.interconnect_time > std::max(bound.compute_time, bound.memory_time) ? "interconnect" : on_device},
          {"compute_seconds", bound.compute_time.count()},
          {"memory_seconds", bound.memory_time.count()},
          {"interconnect_seconds", bound.interconnect_time.count()}};
}

/// Those of one kind from one line are one row, and the heaviest come first.
Json collectives_json(const std::vector<CollectiveRow>& all) {
  std::map<std::tuple<Scheme, std::string, std::string, std::string>, std::size_t> places;
  std::vector<CollectiveRow> rows;
  for (const CollectiveRow& each : all) {
    const auto [place, is_new] =
        places.try_emplace({each.scheme, each.kind, each.kernel, each.site.source}, rows.size());
    if (is_new) rows.push_back({each.scheme, each.kind, each.kernel, each.site});
    CollectiveRow& row = rows[place->second];
    row.calls += each.calls;
    row.bytes += each.bytes;
    row.link_bytes += each.link_bytes;
  }
  std::ranges::stable_sort(rows, std::greater{}, &CollectiveRow::link_bytes);
  Json list = Json::array();
  for (const CollectiveRow& row : rows) {
    list.push_back({{"scheme", scheme_names[static_cast<std::size_t>(row.scheme)]},
                    {"kind", row.kind},
                    {"kernel", row.kernel},
                    {"module", row.site.module},
                    {"source", row.site.source},
                    {"calls", row.calls},
                    {"bytes", row.bytes},
                    {"bytes_per_device", row.link_bytes}});
  }
  return list;
}

/// As in the plain report, a device with no stated capacity has no hard floor on memory.
Json shared_tokens_json(const Json& plain, const std::vector<SharedPasses>& by_phase, const Device& device) {
  if (plain.is_null()) return {};
  const auto floor = device.on_chip_bytes() > 0 ? &SharedPasses::hard_floor : &SharedPasses::floor;
  SharedBound decoding;
  for (std::size_t k = 1; k < by_phase.size(); ++k) decoding += by_phase[k].*floor;
  const auto steps = plain["decode_steps"].get<double>();
  return {{"first_token_seconds", (by_phase[0].*floor).time.count()},
          {"seconds_per_token", quotient_json(decoding.time.count(), steps)},
          {"tokens_per_second", quotient_json(plain["batch"].get<double>() * steps, decoding.time.count())},
          {"prefill", shared_bound_json(by_phase[0].*floor)},
          {"decode", steps > 0 ? shared_bound_json(decoding) : Json()}};
}

/// What the best case spares one device, it spares each replica at most.
Bytes least_on_each(const Phases& phases, const MemoryUse& each, const ParallelLayout& layout) {
  const Int least = least_resident_bytes(phases).value;
  const Int spared = most_memory(phases).resident.value - least;
  return {
      std::max(each.resident.value - ceil_div(spared, layout.devices() / layout.replicas()), least / layout.devices())};
}

void add_shared_memory(Json& report, const Phases& phases, const MemoryUse& memory, const Device& device,
                       const ParallelLayout& layout) {
  const Bytes least = least_on_each(phases, memory, layout);
  const Json& held = report["parallel"]["memory"] = memory_json(memory, least, device);
  // Whether the job fits one device no longer matters. The warning on that is the last.
  Json& warnings = report["warnings"];
  if (fit_warning(most_memory(phases), least_resident_bytes(phases), device)) warnings.erase(warnings.size() - 1);
  std::optional<std::string> warning = fit_warning(memory, least, device, layout.devices());
  if (!warning) return;
  const bool is_resident = memory.resident.real() > held["capacity_bytes"].get<double>();
  // Microbatches are not all live at once.
  if (!is_resident && layout[Scheme::Pipeline] > 1) return;
  if (is_resident && layout.replicas() > 1)
    *warning += " That is with a copy of the weights for each replica, not with FSDP.";
  warnings.push_back(*warning);
}

std::string shared_report(Analysis analysis, const Phases& phases, Int prompt_tokens, const Device& device,
                          Fp32Policy policy, const ParallelLayout& layout) {
  Json& report = analysis.report;
  if (layout.devices() == 1) return dumped(report);
  std::vector<SharedPasses> by_phase;
  SharedPasses all;
  for (const Phase& phase : phases) {
    const PassForm form = by_phase.empty() ? PassForm{.tokens = prompt_tokens} : PassForm{.is_decoding = true};
    const SharedPasses& each = by_phase.emplace_back(share_passes(phase, form, device, policy, layout));
    for (const auto field : {&SharedPasses::floor, &SharedPasses::hard_floor, &SharedPasses::expected})
      all.*field += each.*field;
    all.memory = most_of(all.memory, each.memory);
    all.period += each.period;
    all.link_bytes += each.link_bytes;
    all.expected_link_bytes += each.expected_link_bytes;
    all.collectives = join(std::move(all.collectives), each.collectives);
  }

  Json& json = report["parallel"];
  json["devices"] = layout.devices();
  for (std::size_t k = 0; k < scheme_names.size(); ++k) {
    if (layout.ways[k] > 1) json["schemes"][scheme_names[k]] = layout.ways[k];
  }
  json["floor"] = shared_bound_json(all.floor);
  json["hard_floor"] = shared_bound_json(all.hard_floor);
  json["speedup"] = quotient_json(analysis.bounds.cache_aware.time.count(), all.floor.time.count());
  json["interconnect"] = {{"bytes_per_second", layout.bandwidth}, {"bytes_per_device", all.link_bytes}};
  json["collectives"] = collectives_json(all.collectives);
  add_shared_memory(report, phases, all.memory, device, layout);
  json["pipeline"] = layout[Scheme::Pipeline] == 1
                         ? Json()
                         : Json{{"microbatches", by_phase[0].microbatches}, {"period_seconds", all.period.count()}};
  json["routing"] = layout[Scheme::Expert] == 1 ? Json()
                                                : Json{{"expected", shared_bound_json(all.expected)},
                                                       {"expected_bytes_per_device", all.expected_link_bytes}};
  json["generation"] = shared_tokens_json(std::as_const(report)["generation"], by_phase, device);
  const Json of_one_device = std::exchange(report["assumptions"], Json::array());
  for (const Assumption& each : layout_assumptions(layout, device))
    report["assumptions"].push_back(assumption_json(each));
  for (const Json& each : of_one_device) report["assumptions"].push_back(each);
  return dumped(report);
}

}  // namespace

std::string parallel_report_json(const Pass& workload, const std::string& source, const Device& device,
                                 Fp32Policy policy, const ParallelLayout& layout) {
  return shared_report(analysis_of(workload, source, device, policy), {{workload, workload}}, 1, device, policy,
                       layout);
}

std::string parallel_report_json(const Generation& generation, const std::string& source, const Device& device,
                                 Fp32Policy policy, const ParallelLayout& layout) {
  const Phases phases = stretches_of(generation);
  return shared_report(analysis_of(generation, source, device, policy), phases, generation.prompt_tokens, device,
                       policy, layout);
}

}  // namespace solbound
