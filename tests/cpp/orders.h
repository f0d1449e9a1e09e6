#pragma once

#include "chip.h"
#include "element_graph.h"
#include "random_index.h"

namespace solbound::testing {

/// A legal schedule of any graph.
struct Order {
  /// Every term. One whose operands are not complete when its turn comes has those computed first.
  std::vector<int> terms;
  /// Whether a term runs out of turn as soon as the operand that it shares with another is at hand.
  bool is_eager = false;
  /// By tensor: whether pointwise values are computed again for each use.
  std::vector<bool> is_inlined;
};

/// Each einsum in tiles that run either way. They follow the program, or are fused by starting from the results.
Order random_order(const ElementGraph& graph, Dice& dice, double capacity);
/// Matrix-vector products go through their rows up and down in turn, and each takes along the half of the next one
/// that its own results so far allow.
Order triangular_order(const ElementGraph& graph);
/// Stores are free, so anything may leave the chip.
Chip trace(const ElementGraph& graph, const Order& order);

}  // namespace solbound::testing
