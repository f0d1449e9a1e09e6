#pragma once

#include <vector>

#include "solbound/trace/captured_graphs.h"

namespace solbound {

/// Ties the kernels of replayed graphs to the operators that were recorded when the graphs were captured.
class ReplayTier {
 public:
  /// The trace must outlive this. It may hold captures of its own.
  explicit ReplayTier(Trace& trace);

  /// Keeps only the graphs of `recording`, and returns their number.
  int add_capture(const Trace& recording);
  /// Gives the kernels their `origin`. A replay that fits no graph, or several that differ, gets none and a warning.
  /// Throws an InputError if captures were added and no replay fits them.
  void tie();

 private:
  Trace& trace_;
  std::vector<CapturedGraph> graphs_;
  int added_ = 0;
};

}  // namespace solbound
