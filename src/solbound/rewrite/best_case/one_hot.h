#pragma once

#include <optional>
#include <vector>

#include "solbound/ir/program.h"

namespace solbound {

/// By tensor, whether its statement tests data for equality with each of a range of positions, as `one_hot` does.
std::vector<bool> one_hot_tensors(const Program& program);

/// At most one such test holds along the range. The first stands in for it, so that the lift sees the others as zeros.
/// Nothing if there is no such test.
std::optional<Program> with_one_hot_first(const Program& program);

/// The same for such a test that is unrolled, as in a loop over experts: where integers that are data are compared with
/// several constants, none but the first `kept` of those match.
std::optional<Program> with_cases_unmatched(const Program& program, int kept);

/// Holds at the one point where all of `axes` are zero.
Scalar at_origin(VariableMask axes);

}  // namespace solbound
