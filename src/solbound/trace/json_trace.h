#pragma once

#include "solbound/trace/scanner.h"
#include "solbound/trace/trace.h"

namespace solbound {

/// Reads a profiler's JSON in one pass, and tells the format by its content. A file that is cut off or damaged gives
/// the whole events before that point, with a warning. Throws an InputError if there are none.
Trace read_json_trace(ChunkSource source);

}  // namespace solbound
