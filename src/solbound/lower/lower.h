#pragma once

#include <string_view>

#include "solbound/lower/op_graph.h"

namespace solbound {

/// The op graph as Loop IR. External k becomes tensor k. An operator with no lowering becomes an opaque call.
Program lower(const OpGraph& graph);

bool has_lowering(std::string_view op);

}  // namespace solbound
