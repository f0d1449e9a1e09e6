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

Roofline::Roofline(const Device& device, Fp32Policy policy, double speed, double memory_speed)
    : bandwidth_(device.bandwidth.value * memory_speed), speed_(speed) {
  for (int kind = 0; kind < length(peaks_); ++kind) {
    for (int dtype = 0; dtype <= static_cast<int>(DType::F64); ++dtype) {
      peaks_[kind].push_back(find_rate(device, static_cast<Work::Kind>(kind), static_cast<DType>(dtype), policy).peak);
    }
  }
}

DType Roofline::faster_type(const Einsum& einsum) const {
  return std::ranges::max({einsum.product_type, einsum.kindest_type}, {}, [&](DType dtype) {
    const Peak* peak = peaks_[static_cast<std::size_t>(einsum.product_kind)][static_cast<std::size_t>(dtype)];
    return peak != nullptr ? peak->figure.value : 0;
  });
}

Bound Roofline::operator()(const Cost& cost) const {
  std::array<Seconds, 2> busy{};
  for (const Work::Item& item : cost.work.items()) {
    const Peak* peak = peaks_[static_cast<std::size_t>(item.kind)][static_cast<std::size_t>(item.dtype)];
    if (peak == nullptr) continue;
    const double operations = static_cast<double>(item.count) * (item.kind == Work::Kind::Vector ? 1 : 2);
    busy[static_cast<std::size_t>(peak->unit)] += Seconds(operations / peak->figure.value);
  }
  const Seconds compute = std::ranges::max(busy) / speed_;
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
