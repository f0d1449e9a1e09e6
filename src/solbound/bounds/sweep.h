#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

#include "solbound/bounds/bounds.h"

namespace solbound {

/// A row of `values` for each case, and in it a column for each of `names`.
struct SizeTable {
  std::vector<std::string> names;
  std::span<const Int> values;
};

/// Of `unfused`, `fused`, `cache_aware` and `hard_floor`.
using BoundSeconds = std::array<double, 4>;

/// The bounds of a program with named sizes, by device and then by row. Each distinct row is analysed once, as a
/// `Pass` of its own. If rows are at fault, the error is that of the first, whatever the number of threads.
std::vector<BoundSeconds> sweep_sizes(const Program& program, const SizeTable& table, std::span<const Device> devices,
                                      Fp32Policy policy, int threads);

}  // namespace solbound
