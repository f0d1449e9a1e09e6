#pragma once

#include <map>
#include <vector>

#include "solbound/lower/op_graph.h"
#include "solbound/lower/view.h"

namespace solbound {

/// Puts the statements of an op graph's nodes into its loops. They were lowered as if for one step: here their tensors
/// get an axis for each loop around them, and a storage that is a slice becomes a view of the whole.
class LoopPlacer {
 public:
  /// `current` has the tensor that holds each storage. Loop k of the graph becomes loop k of the program.
  LoopPlacer(const OpGraph& graph, Program& program, std::vector<TensorId>& current);

  bool handles(const OpGraph::Node& node) const;
  /// Adds to the last kernel. The first tensors of `step` are the node's slots, which `after` holds afterwards.
  void append(const OpGraph::Node& node, const Program& step, const std::vector<TensorId>& after);

 private:
  Shape steps(int loop) const;
  TensorId add_tensor(DType dtype, const Shape& shape, int loop);
  View whole_of(TensorId tensor) const;
  /// A storage, with leading axes for the steps of the loops that it changes in.
  View place(int storage);

  const OpGraph& graph_;
  Program& program_;
  std::vector<TensorId>& current_;
  std::map<int, const OpGraph::Slice*> slices_;
};

}  // namespace solbound
