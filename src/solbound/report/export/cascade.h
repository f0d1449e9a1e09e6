#pragma once

#include <string>
#include <vector>

#include "solbound/report/export/plain.h"

namespace solbound {

/// Einsums in an order of execution. Each tensor has at most one writer and appears once in an einsum, and every
/// subscript is linear.
struct Cascade {
  std::vector<PlainEinsum> einsums;
  /// Those about no single einsum.
  std::vector<std::string> notes;
};

Cascade make_cascade(Flattener& flattener);

}  // namespace solbound
