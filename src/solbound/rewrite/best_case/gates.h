#pragma once

#include <optional>

#include "solbound/ir/program.h"

namespace solbound {

/// The program with each gate as an input, so that it is a mask that is data. Nothing if it has none.
///
/// A gate is a test of computed values against a threshold that selects or weighs whole rows of another contraction's
/// result, as a router does for a token. A rectifier tests each element, and a guard against a small norm tests the
/// rows that it scales, so neither is one.
std::optional<Program> with_gates_as_inputs(const Program& program);

}  // namespace solbound
