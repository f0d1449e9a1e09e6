#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "solbound/hardware/device.h"
#include "solbound/plan/parallel/schemes.h"

namespace solbound {

/// How equal devices share one job.
struct ParallelLayout {
  /// By scheme. Their product is the number of devices.
  std::vector<Int> ways = std::vector<Int>(schemes().size(), 1);
  /// Nothing to take the best number.
  std::optional<Int> microbatches;
  /// Bytes a second that one device can send, and receive, over all of its links.
  double bandwidth = 0;
  /// By scheme, a further limit on its own traffic, or zero.
  std::vector<double> scheme_bandwidth = std::vector<double>(schemes().size());

  Int operator[](Scheme scheme) const { return ways[static_cast<std::size_t>(scheme)]; }
  Int devices() const;
  /// The groups that each take a share of the samples.
  Int replicas() const;
  /// How many of them hold each expert's weights.
  Int expert_copies() const;
  /// The scheme whose links add up the replicas' gradients. There must be several replicas.
  Scheme replica_scheme() const;
};

/// `split` is like "tensor" or "tensor=8,data=4", and `interconnect` like "50 GB/s" or "data=50 GB/s". Either may be
/// empty.
ParallelLayout read_parallel_layout(std::optional<Int> devices, std::string_view split, std::string_view interconnect,
                                    std::optional<Int> microbatches, const Device& device);

std::vector<Assumption> layout_assumptions(const ParallelLayout& layout, const Device& device);

}  // namespace solbound
