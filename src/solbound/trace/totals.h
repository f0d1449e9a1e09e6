#pragma once

#include "solbound/trace/trace.h"

namespace solbound {

// Each is over the whole file, and over all devices unless one is given. A collective is a kernel too.

Int kernel_count(const Trace& trace, int device = none);
Nanoseconds kernel_time(const Trace& trace, int device = none);
/// The time in which a kernel, a copy or a fill ran. For several devices, the sum of theirs.
Nanoseconds busy_time(const Trace& trace, int device = none);

}  // namespace solbound
