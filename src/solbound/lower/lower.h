#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "solbound/lower/op_graph.h"

namespace solbound {

/// The statements of one node.
struct Fragment;
using Fragments = std::vector<std::shared_ptr<const Fragment>>;

/// The op graph as Loop IR. External k becomes tensor k. An operator with no lowering becomes an opaque call.
Program lower(const OpGraph& graph);

/// The dense layouts of what an operator returns. Nothing for one that is left out.
using InferredOutputs = std::vector<std::optional<OpGraph::Layout>>;

/// For a source that records no outputs and has no loops: lowers the last node, and has `add_outputs` add them to it
/// on the way. Throws an InputError if the operator has no lowering for these arguments.
std::shared_ptr<const Fragment> lower_last_node(const OpGraph& graph,
                                                const std::function<void(const InferredOutputs&)>& add_outputs);
/// Joins what that has made of each node.
Program lower(const OpGraph& graph, const Fragments& fragments);

bool has_lowering(std::string_view op);

}  // namespace solbound
