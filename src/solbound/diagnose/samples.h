#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace solbound {

struct SampleOptions {
  /// A heading, a number from 1, or "all". Empty to find the column.
  std::string column;
  /// For values with no unit of their own or in their heading.
  std::string unit;
};

/// Latencies in seconds, from a list or a table as people save them. What could be read two ways is an InputError.
std::vector<double> read_samples(std::string_view content, const SampleOptions& options);

}  // namespace solbound
