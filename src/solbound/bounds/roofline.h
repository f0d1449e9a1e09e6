#pragma once

#include <cstdint>
#include <vector>

#include "solbound/bounds/rates.h"
#include "solbound/support/fields.h"

namespace solbound {

enum class Bottleneck : std::uint8_t { Memory, Compute };
inline constexpr std::array<std::string_view, 2> bottleneck_names{"memory", "compute"};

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
void describe(Fields& field, const Bound& bound);

/// What a device can do beyond its rated peaks. The hard floor allows all of it.
struct Allowances {
  /// The highest clocks of the units and of memory.
  bool highest_clock = false;
  /// Contractions of a wide type split into narrow ones for the matrix units.
  bool emulation = false;
  /// Accelerators beside the main processor, working at the same time.
  bool auxiliary_units = false;
};

/// Prices costs on one device. Memory and the units overlap, so the slowest decides.
class Roofline {
 public:
  /// At the rated peaks, but for what is allowed.
  Roofline(const Device& device, Fp32Policy policy, Allowances allowed = {});
  /// The hard floor's: with every allowance. No cost takes longer on it than at the rated peaks.
  static Roofline best_case(const Device& device, Fp32Policy policy);

  Bound operator()(const Cost& cost) const;
  /// Of a contraction's operand types, the one with the higher peak.
  DType faster_type(const Einsum& einsum) const;
  /// Zero for vector work on a device that states no vector peak.
  double operations_per_second(Work::Kind kind, DType dtype) const;
  double bytes_per_second() const { return bandwidth_; }

 private:
  struct Speed {
    /// Emulated work stays with the unit that would run it natively, so that it never adds to the busier unit.
    Unit unit = Unit::Matrix;
    double operations_per_second = 0;
    /// What auxiliary units add, as a share of that.
    double auxiliary_share = 0;
  };
  const Speed& speed(Work::Kind kind, DType dtype) const;

  double bandwidth_;
  /// By kind of work, then by type.
  std::array<std::vector<Speed>, 3> speeds_;
};

}  // namespace solbound
