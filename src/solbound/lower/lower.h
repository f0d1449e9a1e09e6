#pragma once

#include <string_view>

#include "solbound/lower/op_graph.h"

namespace solbound {

/// The op graph as Loop IR. External k becomes tensor k. An operator with no lowering becomes an opaque call.
Program lower(const OpGraph& graph);

/// The dense layouts of what a node's operator returns, for a source that records no outputs. Nothing for one that is
/// left out. Throws an InputError if the operator has no lowering for these arguments.
std::vector<std::optional<OpGraph::Layout>> infer_outputs(const OpGraph& graph, const OpGraph::Node& node);

bool has_lowering(std::string_view op);

}  // namespace solbound
