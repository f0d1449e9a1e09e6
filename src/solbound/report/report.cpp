#include "solbound/report/report.h"

#include <algorithm>

#include "solbound/bounds/breakdown.h"
#include "solbound/report/verdicts.h"
#include "solbound/support/text.h"

namespace solbound {
namespace {

Json bound_json(const Bound& bound) {
  const double flops = (2 * bound.macs.real()) + bound.vector_ops.real();
  Json json;
  json["seconds"] = bound.time.count();
  json["bytes"] = bound.bytes().value;
  json["bottleneck"] = limit_word(bound.bottleneck());
  json["macs"] = bound.macs.value;
  json["vector_ops"] = bound.vector_ops.value;
  json["read_bytes"] = bound.read.value;
  json["written_bytes"] = bound.written.value;
  json["flops_per_byte"] = quotient_json(flops, bound.bytes().real());
  json["compute_seconds"] = bound.compute_time.count();
  json["memory_seconds"] = bound.memory_time.count();
  return json;
}

Json work_json(const Phases& phases) {
  Macs nominal;
  std::map<std::pair<Work::Kind, DType>, Wide> doubled;
  for (const auto& [first, last, passes] : phases) {
    nominal += Macs{narrow(Wide{(first.graph().nominal_macs + last.graph().nominal_macs).value} * passes / 2)};
    for (const Work::Item& item : join(first.graph().cost.work.items(), last.graph().cost.work.items()))
      doubled[{item.kind, item.dtype}] += Wide{item.count} * passes;
  }
  Work work;
  Json by_type = Json::object();
  for (const auto& [key, count] : doubled) {
    work.add({key.first, key.second, narrow(count / 2)});
    const std::string type(name(key.second));
    if (key.first != Work::Kind::Vector) by_type[type] = by_type.value(type, Int{0}) + narrow(count / 2);
  }
  return {{"macs", work.macs().value},
          {"nominal_macs", nominal.value},
          {"vector_ops", work.vector_ops().value},
          {"macs_by_type", by_type}};
}

std::vector<OpaqueOperator> opaque_operators(const Phases& phases) {
  std::vector<OpaqueOperator> all;
  for (const Phase& phase : phases) {
    for (const OpaqueOperator& each : phase.last.opaque()) {
      auto same = std::ranges::find_if(all, [&](const OpaqueOperator& other) {
        return other.name == each.name && other.site.source == each.site.source;
      });
      if (same == all.end()) same = all.insert(same, {each.name, each.site});
      same->calls += each.calls * phase.passes;
    }
  }
  return all;
}

Json opaque_json(const std::vector<OpaqueOperator>& opaque) {
  Json list = Json::array();
  for (const auto& [name, site, calls] : opaque)
    list.push_back({{"op", name}, {"source", site.source}, {"module", site.module}, {"calls", calls}});
  return list;
}

/// `device` may be null.
Json assumptions_json(const Phases& phases, const Device* device, Fp32Policy policy) {
  std::vector<Assumption> all;
  for (const Phase& phase : phases) all = join(std::move(all), phase.last.assumptions());
  if (std::ranges::any_of(phases, [](const Phase& each) { return best_case(each.last).has(CreditKind::DataMasks); }))
    all.push_back(
        {"A mask, length, position or label that is data is taken to hide nothing, but in the hard floor.", true});
  if (phases.size() > 1)
    all.push_back(
        {"The bounds add up the passes, each from a cold chip; the hard floor and the floors on tokens do not.", true});
  if (device != nullptr && device->on_chip_bytes() == 0) {
    all.push_back(
        {text("{} states no on-chip capacity, so cache_aware is fused and the hard floor counts no traffic. "
              "Give --on-chip.",
              device->name)});
  }
  if (device != nullptr) all = join(std::move(all), rate_assumptions(*device, priced_work(phases), policy));
  Json list = Json::array();
  for (const Assumption& each : all) {
    const Json row = assumption_json(each);
    if (!each.is_warning && std::ranges::find(list, row) == list.end()) list.push_back(row);
  }
  return list;
}

std::vector<std::string> warnings(const Phases& phases) {
  std::vector<std::string> found;
  for (const Phase& phase : phases) {
    for (const Assumption& each : phase.last.assumptions()) {
      if (each.is_warning && std::ranges::count(found, each.text) == 0) found.push_back(each.text);
    }
  }
  for (const OpaqueOperator& each : opaque_operators(phases)) {
    found.push_back(text("{}{} is opaque: its arithmetic is not counted. --define can fill it in.", each.name,
                         each.site.source.empty() ? "" : " at " + each.site.source));
  }
  return found;
}

Json rows_json(const std::vector<Row>& rows) {
  Json list = Json::array();
  for (const Row& each : rows) {
    Json& row = list.emplace_back();
    row["name"] = each.name;
    if (each.kernel != nullptr) {
      row["module"] = each.kernel->site ? each.kernel->site->module : "";
      row["source"] = each.kernel->site ? each.kernel->site->source : "";
      row["phase"] = each.phase;
    }
    row["unfused"] = bound_json(each.unfused);
    row["fused"] = bound_json(each.fused);
  }
  return list;
}

Json training_json(const Pass& workload) {
  if (!workload.is_training()) return {};
  const TrainingMemory memory = find_training_memory(workload.program(), workload.usage());
  return {{"weight_bytes", workload.memory().weights.value},
          {"gradient_bytes", memory.gradients.value},
          {"optimizer_state_bytes", memory.optimizer_state.value},
          {"saved_activation_bytes", memory.saved_activations.value}};
}

Cost with_expected_experts(const Pass& workload) {
  Cost cost = workload.graph().cost;
  cost.read += workload.experts().value_or(ExpectedExperts{}).further;
  return cost;
}

Json experts_json(const Phases& phases, const Roofline& roofline) {
  const std::optional<ExpectedExperts>& experts = phases.back().last.experts();
  if (!experts) return {};
  Bound expected;
  for (const auto& [first, last, passes] : phases)
    expected += sum_over_passes(roofline, with_expected_experts(first), with_expected_experts(last), passes);
  return {{"experts", experts->experts},
          {"fewest_experts", experts->fewest},
          {"expected_experts", experts->expected},
          {"expected_fused", bound_json(expected)}};
}

/// `by_phase` are the bounds of the prefill and then of the decoding.
Json generation_json(const Generation& generation, const std::vector<Bounds>& by_phase, const Device& device,
                     Fp32Policy policy) {
  // Without a capacity the hard floor knows nothing of memory, which is what limits decoding.
  const auto floor = [&](const Bounds& bounds) {
    return (device.on_chip_bytes() > 0 ? bounds.hard_floor : bounds.fused).time;
  };
  const auto further = [](const Pass& workload) { return workload.experts().value_or(ExpectedExperts{}).further; };
  Int steps = 0;
  Seconds decoding{};
  Seconds expected{};
  for (int k = 0; k < length(generation.decode); ++k) {
    const Phase& phase = generation.decode[k];
    steps += phase.passes;
    decoding += floor(by_phase[k + 1]);
    if (phase.first.experts())
      expected += floor(find_bounds(phase, device, policy, {further(phase.first), further(phase.last)}));
  }
  const double first_token = floor(by_phase[0]).count();
  const auto batch = static_cast<double>(generation.batch);
  const auto count = static_cast<double>(steps);
  return {
      {"batch", generation.batch},
      {"prompt_tokens", generation.prompt_tokens},
      {"decode_steps", steps},
      {"first_token_seconds", first_token},
      {"prompt_tokens_per_second", quotient_json(batch * static_cast<double>(generation.prompt_tokens), first_token)},
      {"seconds_per_token", quotient_json(decoding.count(), count)},
      {"tokens_per_second", quotient_json(batch * count, decoding.count())},
      {"expected_tokens_per_second", quotient_json(batch * count, expected.count())}};
}

/// With a `generation`, the phases are its prefill and its decoding.
Analysis report_on(const Phases& phases, const Generation* generation, const std::string& source, const Device& device,
                   Fp32Policy policy) {
  const Roofline roofline(device, policy);
  Breakdown breakdown;
  Bounds bounds;
  std::vector<Bounds> by_phase;
  KeptProofs proofs;
  for (const Phase& phase : phases) {
    const char* label = &phase == phases.data() ? "prefill" : "decode";
    breakdown.add(phase, roofline, generation != nullptr ? label : "");
    bounds += by_phase.emplace_back(find_bounds(phase, device, policy, {}, &proofs, {.finds_credits = true}));
  }
  const MemoryUse memory = most_memory(phases);
  const Bytes least_resident = least_resident_bytes(phases);
  const std::vector<OpaqueOperator> opaque = opaque_operators(phases);

  Json report;
  report["schema"] = report_schema;
  report["workload"] = {{"source", source}, {"kernels", breakdown.kernels.size()}};
  report["hardware"] = hardware_json(device, priced_work(phases), policy);
  report["work"] = work_json(phases);
  report["bounds"] = {{"unfused", bound_json(bounds.unfused)},
                      {"fused", bound_json(bounds.fused)},
                      {"cache_aware", bound_json(bounds.cache_aware)},
                      {"hard_floor", bound_json(bounds.hard_floor)}};
  report["credits"] = credits_json(bounds.credits);
  report["traffic"] = traffic_json(phases, bounds, by_phase[0], device.on_chip_bytes(), proofs);
  report["memory"] = memory_json(memory, least_resident, device);
  report["generation"] = generation != nullptr ? generation_json(*generation, by_phase, device, policy) : Json();
  report["training"] = training_json(phases[0].first);
  report["routing"] = experts_json(phases, roofline);
  report["parallel"] = Json();
  report["coverage"] = {{"opaque", opaque_json(opaque)}};
  // Only the front end knows who wrote a program, so it fills this in.
  report["translations"] = Json::array();
  report["assumptions"] = assumptions_json(phases, &device, policy);
  report["warnings"] = warnings(phases);
  if (const auto warning = fit_warning(memory, least_resident, device)) report["warnings"].push_back(*warning);
  report["phases"] = rows_json(breakdown.phases);
  report["kernels"] = rows_json(breakdown.kernels);
  report["modules"] = rows_json(breakdown.modules);
  return {std::move(report), std::move(bounds)};
}

}  // namespace

Json credits_json(const std::vector<Credit>& credits) {
  Json list = Json::array();
  for (const auto& [kind, saves_alone, saves_last] : credits) {
    list.push_back({{"kind", name(kind)},
                    {"text", phrase(kind)},
                    {"saves_alone_seconds", saves_alone.count()},
                    {"saves_last_seconds", saves_last.count()}});
  }
  return list;
}

Json assumption_json(const Assumption& assumption) {
  return {{"text", assumption.text}, {"errs", assumption.errs_upward ? "upward" : "downward"}};
}

Json hardware_json(const Device& device, const Work& priced, Fp32Policy policy) {
  Json peaks = Json::array();
  for (const Peak& peak : device.peaks) {
    const auto is_priced_by_it = [&](const Work::Item& item) {
      return find_rate(device, item.kind, item.dtype, policy).peak == &peak;
    };
    if (std::ranges::none_of(priced.items(), is_priced_by_it)) continue;
    peaks.push_back({{"unit", peak.unit == Unit::Vector ? "vector" : "matrix"},
                     {"format", name(peak.format)},
                     {"ops_per_second", peak.figure.value}});
  }
  return {{"name", device.name},
          {"title", device.title},
          {"bytes_per_second", device.bandwidth.value},
          {"peaks", peaks},
          {"fp32", fp32_policy_names[static_cast<std::size_t>(policy)]}};
}

Json workload_fields(const Phases& phases) {
  const std::vector<OpaqueOperator> opaque = opaque_operators(phases);
  return {{"work", work_json(phases)},
          {"coverage", {{"opaque", opaque_json(opaque)}}},
          {"translations", Json::array()},
          {"assumptions", assumptions_json(phases, nullptr, {})},
          {"warnings", warnings(phases)}};
}

Analysis analysis_of(const Pass& workload, const std::string& source, const Device& device, Fp32Policy policy) {
  return report_on({{workload, workload}}, nullptr, source, device, policy);
}

Analysis analysis_of(const Generation& generation, const std::string& source, const Device& device, Fp32Policy policy) {
  const Phases phases = stretches_of(generation);
  return report_on(phases, &generation, source, device, policy);
}

std::string report_json(const Pass& workload, const std::string& source, const Device& device, Fp32Policy policy) {
  return dumped(analysis_of(workload, source, device, policy).report);
}

std::string report_json(const Generation& generation, const std::string& source, const Device& device,
                        Fp32Policy policy) {
  return dumped(analysis_of(generation, source, device, policy).report);
}

std::string device_json(const Device& device) {
  Json figures = Json::object();
  for (const Figure& figure : device.figures) {
    figures[figure.key] = {{"value", figure.value},       {"written", figure.written}, {"source", figure.source},
                           {"evidence", figure.evidence}, {"note", figure.note},       {"weak", figure.weak}};
  }
  return dumped({{"name", device.name},
                 {"title", device.title},
                 {"on_chip_bytes", device.on_chip_bytes()},
                 {"figures", figures}});
}

}  // namespace solbound
