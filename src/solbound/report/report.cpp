#include "solbound/report/report.h"

#include <nlohmann/json.hpp>

#include "solbound/einsum/parts.h"
#include "solbound/support/text.h"

namespace solbound {
namespace {

using Json = nlohmann::ordered_json;

std::string dumped(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

Json bound_json(const Bound& bound) {
  const double flops = (2 * bound.macs.real()) + bound.vector_ops.real();
  Json json;
  json["seconds"] = bound.time.count();
  json["bytes"] = bound.bytes().value;
  json["bottleneck"] = bound.bottleneck() == Bottleneck::Compute ? "compute" : "memory";
  json["macs"] = bound.macs.value;
  json["vector_ops"] = bound.vector_ops.value;
  json["read_bytes"] = bound.read.value;
  json["written_bytes"] = bound.written.value;
  json["flops_per_byte"] = bound.bytes().value == 0 ? Json() : Json(flops / bound.bytes().real());
  json["compute_seconds"] = bound.compute_time.count();
  json["memory_seconds"] = bound.memory_time.count();
  return json;
}

Json work_json(const EinsumGraph& graph) {
  const Work& work = graph.cost.work;
  Json by_type = Json::object();
  for (const Work::Item& item : work.items()) {
    const std::string type(name(item.dtype));
    if (item.kind != Work::Kind::Vector) by_type[type] = by_type.value(type, Int{0}) + item.count;
  }
  return {{"macs", work.macs().value},
          {"nominal_macs", graph.nominal_macs.value},
          {"vector_ops", work.vector_ops().value},
          {"macs_by_type", by_type}};
}

Json opaque_json(const Workload& workload) {
  Json list = Json::array();
  for (const auto& [name, site, calls] : workload.opaque())
    list.push_back({{"op", name}, {"source", site.source}, {"module", site.module}, {"calls", calls}});
  return list;
}

Json assumptions_json(const Workload& workload, const Device& device, Fp32Policy policy) {
  Work priced = workload.graph().cost.work;
  for (const Cost* cost : workload.kernel_costs()) {
    for (const Work::Item& item : cost->work.items()) priced.add({item.kind, item.dtype, 1});
  }
  Json list = Json::array();
  for (const Assumption& each : join(workload.assumptions(), rate_assumptions(device, priced, policy))) {
    list.push_back({{"text", each.text}, {"errs", each.errs_upward ? "upward" : "downward"}});
  }
  return list;
}

std::vector<std::string> warnings(const Workload& workload, const Device& device) {
  std::vector<std::string> found;
  for (const OpaqueOperator& each : workload.opaque()) {
    found.push_back(text("{}{} is opaque: its arithmetic is not counted.", each.name,
                         each.site.source.empty() ? "" : " at " + each.site.source));
  }
  const Figure* capacity = device.find("memory.capacity");
  const MemoryUse& memory = workload.memory();
  if (capacity == nullptr || memory.peak.real() <= capacity->value) return found;
  if (memory.resident.real() > capacity->value) {
    found.push_back(
        text("The model cannot fit {}: weights, inputs and outputs take {:.1f} GB, and it has {:.1f} GB of memory.",
             device.name, memory.resident.real() / 1e9, capacity->value / 1e9));
  } else {
    found.push_back(
        text("As written, the model does not fit {}: {:.1f} GB are live at once, and it has {:.1f} GB of memory. A "
             "fused version may fit.",
             device.name, memory.peak.real() / 1e9, capacity->value / 1e9));
  }
  return found;
}

Json memory_json(const MemoryUse& memory, const Device& device) {
  const Figure* capacity = device.find("memory.capacity");
  return {{"weight_bytes", memory.weights.value},
          {"resident_bytes", memory.resident.value},
          {"peak_live_bytes", memory.peak.value},
          {"capacity_bytes", capacity != nullptr ? Json(capacity->value) : Json()},
          {"fits", capacity != nullptr ? Json(memory.resident.real() <= capacity->value) : Json()}};
}

void add_parts(Json& report, const Workload& workload, const Roofline& roofline) {
  const Parts parts = find_parts(workload);
  std::vector<Bound> module_sums(parts.modules.size());
  Json kernels = Json::array();
  for (int k = 0; k < length(parts.kernels); ++k) {
    const Kernel& kernel = workload.program().kernels[k];
    if (kernel.kind == KernelKind::Constant) continue;
    const Bound unfused = roofline(*workload.kernel_costs()[k]);
    for (int module = parts.kernels[k].parent; module != none; module = parts.modules[module].parent)
      module_sums[module] += unfused;
    Json& row = kernels.emplace_back();
    row["name"] = kernel.name;
    row["module"] = kernel.site ? kernel.site->module : "";
    row["source"] = kernel.site ? kernel.site->source : "";
    row["unfused"] = bound_json(unfused);
    row["fused"] = bound_json(roofline(parts.kernels[k].fused));
  }
  Json modules = Json::array();
  for (int k = 0; k < length(parts.modules); ++k) {
    modules.push_back({{"name", parts.modules[k].path},
                       {"unfused", bound_json(module_sums[k])},
                       {"fused", bound_json(roofline(parts.modules[k].fused))}});
  }
  report["workload"]["kernels"] = kernels.size();
  report["kernels"] = std::move(kernels);
  report["modules"] = std::move(modules);
}

}  // namespace

std::string report_json(const Workload& workload, const std::string& source, const Device& device, Fp32Policy policy) {
  const Bounds bounds = find_bounds(workload, device, policy);
  Json report;
  report["schema"] = report_schema;
  report["workload"] = {{"source", source}};
  report["hardware"] = {{"name", device.name},
                        {"title", device.title},
                        {"bytes_per_second", device.bandwidth.value},
                        {"fp32", fp32_policy_names[static_cast<std::size_t>(policy)]}};
  report["work"] = work_json(workload.graph());
  report["bounds"] = {{"unfused", bound_json(bounds.unfused)}, {"fused", bound_json(bounds.fused)}};
  report["memory"] = memory_json(workload.memory(), device);
  report["coverage"] = {{"opaque", opaque_json(workload)}};
  report["assumptions"] = assumptions_json(workload, device, policy);
  report["warnings"] = warnings(workload, device);
  add_parts(report, workload, Roofline(device, policy));
  return dumped(report);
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
