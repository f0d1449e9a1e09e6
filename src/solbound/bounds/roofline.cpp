#include "solbound/bounds/roofline.h"

#include <algorithm>

namespace solbound {

Bound& Bound::operator+=(const Bound& other) {
  macs += other.macs;
  vector_ops += other.vector_ops;
  read += other.read;
  written += other.written;
  time += other.time;
  compute_time += other.compute_time;
  memory_time += other.memory_time;
  compute_limited_time += other.compute_limited_time;
  return *this;
}

void describe(Fields& field, const Bound& bound) {
  field.share("bound");
  field("seconds", bound.time, "The least time");
  field("bytes", bound.bytes(), "Memory traffic");
  field("bottleneck", word(bound.bottleneck(), bottleneck_names),
        "What limits it; for a sum of kernels, most of its time");
  field("macs", bound.macs, "Multiply-accumulates, of two FLOP each");
  field("vector_ops", bound.vector_ops, "Other arithmetic operations");
  field("read_bytes", bound.read, "The part of the traffic that is read");
  field("written_bytes", bound.written, "The part that is written");
  field("flops_per_byte", quotient((2 * bound.macs.real()) + bound.vector_ops.real(), bound.bytes().real()),
        "Twice macs plus vector_ops, over bytes. Null without traffic.");
  field("compute_seconds", bound.compute_time, "The time of the arithmetic alone");
  field("memory_seconds", bound.memory_time, "The time of the memory traffic alone");
}

Roofline::Roofline(const Device& device, Fp32Policy policy, Allowances allowed)
    : policy_(policy),
      allowed_(allowed),
      is_warm_(allowed.has(CreditKind::WarmChip)),
      capacity_(device.on_chip_bytes()),
      clock_boost_(allowed.has(CreditKind::HighestClock) ? device.boost() : 1),
      memory_boost_(allowed.has(CreditKind::HighestClock) ? device.memory_boost() : 1),
      bandwidth_(device.bandwidth.value * memory_boost_) {
  for (std::size_t k = 0; k < speeds_.size(); ++k)
    speeds_[k] = find_speed(device, static_cast<Work::Kind>(k / type_count), static_cast<DType>(k % type_count));
}

Roofline Roofline::cold() const {
  Roofline copy = *this;
  copy.is_warm_ = false;
  return copy;
}

void Roofline::update_rates(const Device& device, const Work& used) {
  bandwidth_ = device.bandwidth.value * memory_boost_;
  for (const auto& [kind, dtype, count] : used.items())
    speeds_[position(kind, dtype)] = find_speed(device, kind, dtype);
}

Roofline::Speed Roofline::find_speed(const Device& device, Work::Kind kind, DType dtype) const {
  const Peak* peak = find_rate(device, kind, dtype, policy_).peak;
  if (peak == nullptr) return {};
  double rate = peak->figure.value;
  if (allowed_.has(CreditKind::Emulation) && kind != Work::Kind::Vector)
    rate = std::max(rate, emulated_rate(device, dtype));
  return {peak->unit, rate * clock_boost_,
          allowed_.has(CreditKind::AuxiliaryUnits) ? auxiliary_rate(device, kind, dtype, policy_) / rate : 0};
}

double Roofline::operations_per_second(Work::Kind kind, DType dtype) const {
  const Speed& speed = speeds_[position(kind, dtype)];
  return speed.operations_per_second * (1 + speed.auxiliary_share);
}

Bytes Roofline::beyond_chip(double bytes) const {
  return {is_warm_ && capacity_ == 0 ? 0 : narrow(static_cast<Wide>(std::max(bytes - capacity_, 0.0)))};
}

DType Roofline::faster_type(const Einsum& einsum) const {
  return std::ranges::max({einsum.product_type, einsum.narrower_type}, {},
                          [&](DType dtype) { return operations_per_second(einsum.product_kind, dtype); });
}

BusyTimes Roofline::busy_times(const Cost& cost) const {
  std::array<double, 2> busy{};
  // Auxiliary units may spend all their time on the type that they help most.
  double auxiliary_share = 0;
  for (const auto& [kind, dtype, count] : cost.work.items()) {
    const auto [unit, rate, share] = speeds_[position(kind, dtype)];
    if (rate == 0) continue;
    busy[static_cast<std::size_t>(unit)] += static_cast<double>(count) * (kind == Work::Kind::Vector ? 1 : 2) / rate;
    auxiliary_share = std::max(auxiliary_share, share);
  }
  if (auxiliary_share > 0) busy = {busy[0] / (1 + auxiliary_share), busy[1] / (1 + auxiliary_share)};
  return {busy[0], busy[1], (moved(cost.read) + moved(cost.written)).real() / bandwidth_};
}

Bound Roofline::operator()(const Cost& cost) const {
  const BusyTimes busy = busy_times(cost);
  const Seconds compute(std::max(busy[0], busy[1]));
  const Seconds memory(busy[2]);
  return {cost.work.macs(),
          cost.work.vector_ops(),
          moved(cost.read),
          moved(cost.written),
          std::max(compute, memory),
          compute,
          memory,
          compute > memory ? compute : Seconds{}};
}

}  // namespace solbound
