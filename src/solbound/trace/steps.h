#pragma once

#include "solbound/trace/trace.h"

namespace solbound {

/// Takes the trace's own steps if it has any, else those that annotations mark, else repeats of an outermost annotation
/// or of the kernels. Leaves them in order and disjoint: each ends when the device work that it launched has ended, and
/// the next starts no earlier.
void find_steps(Trace& trace);

}  // namespace solbound
