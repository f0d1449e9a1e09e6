#pragma once

#include <string_view>
#include <vector>

#include "solbound/trace/trace.h"

namespace solbound {

/// The positions in `Trace::argument_lists` with which an operator is called. `none` stands for calls without shapes.
std::vector<int> argument_lists_of(const Trace& trace, std::string_view name);

/// States the work of an operator's calls with one list of arguments.
void state_calls(Trace& trace, std::string_view name, int arguments, StatedOperator stated);

}  // namespace solbound
