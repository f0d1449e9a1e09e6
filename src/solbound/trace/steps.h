#pragma once

#include <vector>

#include "solbound/trace/trace.h"

namespace solbound {

/// The trace's own steps if it has any, else those that annotations mark, else repeats of the kernels. In order and
/// disjoint: each ends when the device work that it launched has ended, and the next starts no earlier.
std::vector<TracedStep> find_steps(const Trace& trace);

}  // namespace solbound
