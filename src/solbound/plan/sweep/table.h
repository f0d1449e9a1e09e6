#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "solbound/bounds/bounds.h"

namespace solbound {

/// Rows of `values`, with a column for each of `names`. Without names there is one row, which is empty.
template <class Value>
struct Columns {
  std::vector<std::string> names;
  std::span<const Value> values;

  std::size_t rows() const { return names.empty() ? 1 : values.size() / names.size(); }
  std::span<const Value> row(std::size_t k) const { return values.subspan(k * names.size(), names.size()); }
};

struct SweepTable {
  /// The workload's named sizes.
  std::optional<Columns<Int>> sizes;
  /// The devices' figures, named as `DeviceParameters` takes them.
  std::optional<Columns<double>> figures;
  /// Nothing for all of `named_bounds`.
  std::optional<NamedBound> bound;
};

/// Seconds by device, row of sizes, row of figures and bound, of which the last changes fastest. Each distinct row of
/// sizes is analysed once. If rows are at fault, the error is that of the first, whatever the number of threads.
std::vector<double> sweep_table(const Workload& workload, const SweepTable& table, std::span<const Device> devices,
                                Fp32Policy policy, int threads = 1);

}  // namespace solbound
