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
    : bandwidth_(device.bandwidth.value * (allowed.highest_clock ? device.memory_boost() : 1)) {
  const double boost = allowed.highest_clock ? device.boost() : 1;
  const auto speed_of = [&](Work::Kind kind, DType dtype) -> Speed {
    const Peak* peak = find_rate(device, kind, dtype, policy).peak;
    if (peak == nullptr) return {};
    double rate = peak->figure.value;
    if (allowed.emulation && kind != Work::Kind::Vector) rate = std::max(rate, emulated_rate(device, dtype));
    return {peak->unit, rate * boost, allowed.auxiliary_units ? auxiliary_rate(device, kind, dtype, policy) / rate : 0};
  };
  for (int kind = 0; kind < length(speeds_); ++kind) {
    for (int dtype = 0; dtype <= static_cast<int>(DType::F64); ++dtype)
      speeds_[kind].push_back(speed_of(static_cast<Work::Kind>(kind), static_cast<DType>(dtype)));
  }
}

Roofline Roofline::best_case(const Device& device, Fp32Policy policy) {
  return {device, policy, {.highest_clock = true, .emulation = true, .auxiliary_units = true}};
}

const Roofline::Speed& Roofline::speed(Work::Kind kind, DType dtype) const {
  return speeds_[static_cast<std::size_t>(kind)][static_cast<std::size_t>(dtype)];
}

double Roofline::operations_per_second(Work::Kind kind, DType dtype) const {
  return speed(kind, dtype).operations_per_second * (1 + speed(kind, dtype).auxiliary_share);
}

DType Roofline::faster_type(const Einsum& einsum) const {
  return std::ranges::max({einsum.product_type, einsum.narrower_type}, {},
                          [&](DType dtype) { return operations_per_second(einsum.product_kind, dtype); });
}

Bound Roofline::operator()(const Cost& cost) const {
  std::array<Seconds, 2> busy{};
  // Auxiliary units may spend all their time on the type that they help most.
  double auxiliary_share = 0;
  for (const Work::Item& item : cost.work.items()) {
    const auto [unit, rate, share] = speed(item.kind, item.dtype);
    if (rate == 0) continue;
    const double operations = static_cast<double>(item.count) * (item.kind == Work::Kind::Vector ? 1 : 2);
    busy[static_cast<std::size_t>(unit)] += Seconds(operations / rate);
    auxiliary_share = std::max(auxiliary_share, share);
  }
  const Seconds compute = std::ranges::max(busy) / (1 + auxiliary_share);
  const Seconds memory(cost.bytes().real() / bandwidth_);
  return {cost.work.macs(),
          cost.work.vector_ops(),
          cost.read,
          cost.written,
          std::max(compute, memory),
          compute,
          memory,
          compute > memory ? compute : Seconds{}};
}

}  // namespace solbound
