#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "solbound/einsum/workload.h"
#include "solbound/hardware/device.h"

namespace solbound {

/// Which fp32 contractions may run as TF32: all, those that PyTorch allows by default, or none.
enum class Fp32Policy : std::uint8_t { Tf32, Torch, Ieee };
inline constexpr std::array<std::string_view, 3> fp32_policy_names{"tf32", "torch", "ieee"};
Fp32Policy parse_fp32_policy(std::string_view name);

/// The peak that prices one kind of work.
struct Rate {
  /// Null for vector work on a device that states no vector peak.
  const Peak* peak = nullptr;
  enum class Fit : std::uint8_t { Native, Wider, Narrower } fit = Fit::Native;
};

Rate find_rate(const Device& device, Work::Kind kind, DType dtype, Fp32Policy policy);

/// What a reader should know about the peaks that price `work`: missing units, weak figures, peaks seen to be beaten.
std::vector<Assumption> rate_assumptions(const Device& device, const Work& work, Fp32Policy policy);

}  // namespace solbound
