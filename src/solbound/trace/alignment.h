#pragma once

#include <string>
#include <vector>

#include "solbound/trace/captured_graphs.h"

namespace solbound {

/// Which captured launch each event of one replay comes from.
struct Alignment {
  /// Beside the replay's events: a position in `CapturedGraph::launches`, or `none`.
  std::vector<int> launches;
  /// Why the replay is not of this graph. Empty if every check has passed.
  std::string doubt;
  bool has_as_many_kernels = true;
};

/// `replay` has positions in `Trace::device`, by start. Kernels are matched by name if the capture has names, and else
/// by node id or by position.
Alignment align(const Trace& trace, const std::vector<int>& replay, const CapturedGraph& graph);

}  // namespace solbound
