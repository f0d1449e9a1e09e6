#include "solbound/plan/system/spec.h"

#include <algorithm>
#include <cmath>

namespace solbound {
namespace {

/// Units of two kinds can serve two stages at once, so only the work of this one is added up.
Unit main_unit(const Device& device) {
  return std::ranges::count(device.peaks, Unit::Matrix, &Peak::unit) > 0 ? Unit::Matrix : Unit::Vector;
}

const Peak& peak_for(const Device& device, const SystemStage& stage) {
  if (stage.dtype) return *find_rate(device, Work::Kind::Product, *stage.dtype, stage.policy).peak;
  return *std::ranges::max_element(device.peaks, {}, [](const Peak& peak) { return peak.figure.value; });
}

}  // namespace

double SystemSpec::idle_watts() const {
  double watts = power.base_watts;
  for (const SystemProcessor& each : processors) watts += each.static_watts;
  return watts;
}

double SystemSpec::clock_share(int processor) const {
  const SystemProcessor& own = processors[processor];
  const double spare = power.budget_watts - idle_watts();
  return own.dynamic_watts <= spare ? 1 : std::pow(spare / own.dynamic_watts, 1 / own.exponent);
}

void SystemSpec::set_device(int processor, const Device& device) {
  processors[processor].device = device;
  if (const Figure* capacity = device.find("memory.capacity")) processors[processor].capacity = capacity->value;
  const double bandwidth = device.bandwidth.value;
  if (double& own = memories[processors[processor].memory].bandwidth; own == 0) own = bandwidth * device.memory_boost();
  for (SystemStage& stage : stages) {
    for (StageOption& option : stage.options) {
      if (option.processor != processor || stage.operations + stage.bytes == 0) continue;
      const Peak& peak = peak_for(device, stage);
      const auto cost = [&](double fixed, double boost, double memory_boost) {
        const double compute = stage.operations / (peak.figure.value * boost);
        return StageCost{std::max({fixed, compute, stage.bytes / (bandwidth * memory_boost)}), compute,
                         peak.unit == main_unit(device) ? compute : 0, stage.bytes};
      };
      option.hard_floor = cost(option.hard_floor.time, device.boost(), device.memory_boost());
      option.cache_aware = cost(option.cache_aware.time, 1, 1);
    }
  }
}

StageOption price_model(int processor, const Device& device, Fp32Policy policy, const Bounds& bounds,
                        const std::vector<const Workload*>& passes) {
  const Roofline roofline(device, policy);
  const auto is_on_main_unit = [&](const Einsum& einsum) {
    return einsum.macs.value == 0 ||
           find_rate(device, einsum.product_kind, roofline.faster_type(einsum), policy).peak->unit == main_unit(device);
  };
  const bool is_exclusive = std::ranges::all_of(
      passes, [&](const Workload* pass) { return std::ranges::all_of(pass->graph().einsums, is_on_main_unit); });
  const auto cost = [&](const Bound& bound) {
    const double compute = bound.compute_time.count();
    return StageCost{bound.time.count(), compute, is_exclusive ? compute : 0, bound.bytes().real()};
  };
  return {processor, cost(bounds.hard_floor), cost(bounds.cache_aware)};
}

}  // namespace solbound
