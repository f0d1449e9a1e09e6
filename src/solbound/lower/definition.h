#pragma once

#include "solbound/lower/invocation.h"

namespace solbound {

/// The operator whose loops are one of its arguments: how a definition in Loop IR takes an opaque operator's place.
///
/// `text` is the program, at the sizes of this call. `operand.K` is the tensor or the number that stands for its
/// external tensor K. `results` has for each output a position in `Program::all_results`, or ~K for operand K as
/// updated.
Views splice_definition(const Invocation& call);

}  // namespace solbound
