#pragma once

#include <vector>

#include "solbound/bounds/proof/dataflow.h"

namespace solbound {

/// What one tensor reads of another.
struct Edge {
  TensorId source;
  /// `none` for the version that a sum starts from.
  int einsum;
  Region elements;
  /// Null for a version or a built-in.
  const Scalar* load = nullptr;
};

/// A tensor that a schedule computes. Constants and random draws are made wherever they are needed, and have none.
struct Node {
  TensorId tensor;
  /// Of a version that overwrites, just those elements. Readers have edges to the earlier versions for the others.
  Region needed;
  std::vector<Edge> edges;
  /// Has no reduction, scan, scatter or built-in, so an element can be made on the spot.
  bool is_pointwise = true;
  /// A reduction that is no contraction and leaves little.
  bool is_statistic = false;
  /// The nodes of a loop, or any others that cannot be computed one after the other, share this. Else `none`.
  int cycle = none;
  /// A node, or `none`.
  int last_reader = none;
};

/// The nodes in an order in which they can be computed.
class Nodes {
 public:
  explicit Nodes(Dataflow& flow);

  Dataflow& flow;
  std::vector<Node> list;

  const Node& operator[](int position) const { return list[position]; }
  /// `none` for external and constant tensors.
  int of(TensorId tensor) const { return positions_[tensor]; }
  /// Bytes for each element as it is held. A widening cast or a dequantisation is left to its readers, so its tensor
  /// has the width of what it was made from.
  double width(TensorId tensor) const { return widths_[tensor]; }
  double bytes(TensorId tensor, Wide elements) const;
  double bytes(TensorId tensor, Region elements) const { return bytes(tensor, size(elements)); }
  /// What is needed of a node, or of an external tensor.
  Region needed(TensorId tensor) const {
    return of(tensor) == none ? flow.graph.demand[tensor] : list[of(tensor)].needed;
  }
  double bytes(TensorId tensor) const { return bytes(tensor, needed(tensor)); }
  /// What it takes to store a node for later readers, beyond what is stored of it as a result.
  double spill(int position) const;
  /// The bytes that only pass from an external tensor to a result.
  double copied() const;

 private:
  bool overwrites(TensorId tensor) const;
  void add_edges(Node& node);
  void add_edge(Node& node, Edge edge);
  void find_cycles();
  double held_width(const Node& node) const;

  std::vector<int> positions_;
  std::vector<double> widths_;
  Memo<std::vector<Scalar>> loads_;
};

}  // namespace solbound
