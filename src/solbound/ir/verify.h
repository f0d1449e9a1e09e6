#pragma once

#include "solbound/ir/program.h"

namespace solbound {

/// Checks a program whose sizes are bound: subscripts stay in range, each element is written once and before it is
/// read, and built-ins get the shapes that they need. Throws an InputError that points at the first fault.
void verify(const Program& program);

}  // namespace solbound
