#pragma once

#include <vector>

#include "solbound/trace/trace.h"

namespace solbound {

/// What was launched between the start and the end of a stream's capture.
struct CapturedGraph {
  struct Launch {
    enum class Kind : std::uint8_t { Kernel, Copy, Fill } kind = Kind::Kernel;
    /// `none` unless the profiler names it.
    NameId kernel = none;
    /// The innermost operator around it, among `events`, or `none`.
    int event = none;
    /// Other streams may run beside it.
    bool is_forked = false;
  };
  /// The operators, modules and Python calls around the launches, parents first.
  std::vector<HostEvent> events;
  std::vector<Launch> launches;
  /// The batch or the tokens that it was captured for: by an annotation, or else the commonest number of rows.
  Int size = 0;
  /// With the size, these are equal for the pieces of one step: the annotation, and which recording it is from.
  std::string label;
  int recording = 0;
};

/// The graphs of a recording, in order. Their names and arguments are added to `into`, which may be the recording.
std::vector<CapturedGraph> captured_graphs(const Trace& recording, Trace& into);

}  // namespace solbound
