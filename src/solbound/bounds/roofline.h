#pragma once

#include <chrono>
#include <cstdint>
#include <vector>

#include "solbound/bounds/rates.h"

namespace solbound {

using Seconds = std::chrono::duration<double>;

enum class Bottleneck : std::uint8_t { Memory, Compute };

/// The least time of one kernel, or the sum of those of several.
struct Bound {
  Macs macs;
  VectorOps vector_ops;
  Bytes read;
  Bytes written;
  Seconds time{};
  Seconds compute_time{};
  Seconds memory_time{};
  /// The part of `time` that is in kernels limited by arithmetic.
  Seconds compute_limited_time{};

  Bytes bytes() const { return read + written; }
  Bottleneck bottleneck() const { return 2 * compute_limited_time > time ? Bottleneck::Compute : Bottleneck::Memory; }
  Bound& operator+=(const Bound& other);
};

/// Prices costs on one device, which must outlive it. Memory and the units overlap, so the slowest decides.
class Roofline {
 public:
  /// The units run at `speed` times their peaks, and memory at `memory_speed` times its bandwidth.
  Roofline(const Device& device, Fp32Policy policy, double speed = 1, double memory_speed = 1);
  Bound operator()(const Cost& cost) const;
  /// Of a contraction's operand types, the one with the higher peak.
  DType faster_type(const Einsum& einsum) const;

 private:
  double bandwidth_;
  double speed_;
  /// By kind of work, then by type.
  std::array<std::vector<const Peak*>, 3> peaks_;
};

}  // namespace solbound
