#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "solbound/hardware/device.h"
#include "solbound/support/integer.h"

namespace solbound {

/// docs/parallelism.md defines each.
enum class Scheme : std::uint8_t { Data, Tensor, Pipeline, Expert };
inline constexpr std::array<std::string_view, 4> scheme_names{"data", "tensor", "pipeline", "expert"};

/// How equal devices share one job.
struct ParallelLayout {
  /// By scheme. Their product is the number of devices.
  std::array<Int, 4> ways{1, 1, 1, 1};
  /// Nothing to take the best number.
  std::optional<Int> microbatches;
  /// Bytes a second that one device can send, and receive, over all of its links.
  double bandwidth = 0;
  /// By scheme, a further limit on its own traffic, or zero.
  std::array<double, 4> scheme_bandwidth{};

  Int operator[](Scheme scheme) const { return ways[static_cast<std::size_t>(scheme)]; }
  Int devices() const { return ways[0] * ways[1] * ways[2] * ways[3]; }
  /// The groups that each take a share of the samples.
  Int replicas() const { return (*this)[Scheme::Data] * (*this)[Scheme::Expert]; }
};

/// `schemes` is like "tensor" or "tensor=8,data=4", and `interconnect` like "50 GB/s" or "data=50 GB/s". Either may be
/// empty.
ParallelLayout read_parallel_layout(std::optional<Int> devices, std::string_view schemes, std::string_view interconnect,
                                    std::optional<Int> microbatches, const Device& device);

}  // namespace solbound
