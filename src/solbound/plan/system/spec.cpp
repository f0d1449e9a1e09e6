#include "solbound/plan/system/spec.h"

#include <algorithm>
#include <cmath>

#include "solbound/parallel/floor.h"

namespace solbound {
namespace {

/// Units of two kinds can serve two stages at once, so only the work of this one is added up.
Unit main_unit(const Device& device) {
  return std::ranges::count(device.peaks, Unit::Matrix, &Peak::unit) > 0 ? Unit::Matrix : Unit::Vector;
}

double cores_of(const Device& device) {
  const Figure* cores = device.find("cores");
  return cores != nullptr ? cores->value : 0;
}

/// Whether it is surely one: any other device with a matrix peak may be an accelerator.
bool is_cpu(const Device& device) { return device.is_calibrated || main_unit(device) == Unit::Vector; }

bool is_on_main_unit(const Device& device, Work::Kind kind, DType dtype, Fp32Policy policy) {
  return find_rate(device, kind, dtype, policy).peak->unit == main_unit(device);
}

/// The share of a stage's arithmetic that must fall to the main unit, if auxiliary units take all that they can.
double main_share(const Device& device, Fp32Policy policy) {
  const Roofline rated(device, policy);
  const Roofline helped(device, policy, Allowances(CreditKind::AuxiliaryUnits));
  double share = 1;
  for (int each = 0; each <= static_cast<int>(DType::F64); ++each) {
    const auto rate = [&](const Roofline& roofline) {
      return roofline.operations_per_second(Work::Kind::Product, static_cast<DType>(each));
    };
    share = std::min(share, rate(rated) / rate(helped));
  }
  return share;
}

/// With no type stated, the work runs at the fastest. Stated bytes are traffic, so a warm chip spares none.
StageCost stated_cost(const SystemStage& stage, const Device& device, const Roofline& roofline, double fixed_time) {
  const auto rate = [&](DType dtype) { return roofline.operations_per_second(Work::Kind::Product, dtype); };
  using enum DType;
  const DType dtype = stage.dtype.value_or(std::ranges::max({I4, F4, I8, F8E4M3, F16, BF16, F32, F64}, {}, rate));
  const double compute = stage.operations / rate(dtype);
  const double memory = stage.bytes / roofline.bytes_per_second();
  const bool is_exclusive = is_on_main_unit(device, Work::Kind::Product, dtype, stage.policy);
  return {std::max({fixed_time, compute, memory}), compute, is_exclusive ? compute : 0, stage.bytes, memory};
}

}  // namespace

bool SystemProcessor::may_overlap() const { return !states_scheduling && (cores_of(device) > 1 || devices > 1); }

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

void SystemSpec::set_device(int processor, const Device& one) {
  SystemProcessor& own = processors[processor];
  own.each_device = one;
  own.device = PooledDevices(one, own.devices, Fp32Policy::Tf32).all;
  const Device& device = own.device;
  own.capacity = one.value_or("memory.capacity", never) * static_cast<double>(own.devices);
  // A fixed time holds one core of a CPU. The cores of an accelerator can each hold several kernels at once.
  own.fixed_share = is_cpu(device) && cores_of(device) > 0 ? 1 / cores_of(device) : 0;
  if (double& bandwidth = memories[own.memory].bandwidth; bandwidth == 0)
    bandwidth = device.bandwidth.value * device.memory_boost();
  for (SystemStage& stage : stages) {
    for (StageOption& option : stage.options) {
      if (option.processor != processor || stage.operations + stage.bytes == 0) continue;
      const auto cost_with = [&](Allowances allowed) {
        return stated_cost(stage, device, Roofline(device, stage.policy, allowed), option.fixed_time);
      };
      option.cache_aware = cost_with({});
      option.hard_floor = cost_with(~Allowances());
      option.hard_floor.exclusive *= main_share(device, stage.policy);
      option.credits = find_credits([&](Allowances allowed) { return Seconds(cost_with(allowed).time); });
    }
  }
}

StageOption model_option(int processor, const Device& device, Fp32Policy policy, const Bounds& bounds,
                         const std::vector<const Pass*>& passes) {
  const Roofline roofline(device, policy);
  const auto needs_main_unit = [&](const Einsum& einsum) {
    return einsum.macs.value == 0 || is_on_main_unit(device, einsum.product_kind, roofline.faster_type(einsum), policy);
  };
  const bool is_exclusive = std::ranges::all_of(
      passes, [&](const Pass* pass) { return std::ranges::all_of(pass->graph().einsums, needs_main_unit); });
  const auto cost = [&](const Bound& bound, double share) {
    const double compute = bound.compute_time.count();
    return StageCost{bound.time.count(),
                     compute,
                     is_exclusive ? compute * share : 0,
                     bound.bytes().real(),
                     bound.memory_time.count(),
                     only_if(bound.time > Seconds{}, bound.bottleneck())};
  };
  return {processor, 0, cost(bounds.hard_floor, main_share(device, policy)), cost(bounds.cache_aware, 1),
          bounds.credits};
}

}  // namespace solbound
