#pragma once

#include <vector>

#include "solbound/einsum/graph.h"

namespace solbound {

/// How a form's nest uses its operands.
struct Access {
  Box box;
  /// The axes with more than one value, and those of them that are reduced.
  VariableMask axes = 0;
  VariableMask reduced = 0;
  /// The reduced axes that do not also pick the element written, as the taps of a transposed convolution do.
  VariableMask summed = 0;
  /// The direct loads whose full precision reaches the result: not those that are only compared or rounded.
  std::vector<Scalar> carried;
  /// The direct loads that an iteration cannot start without. A value that is broadcast is not among them, since real
  /// kernels apply it later.
  std::vector<Scalar> dependences;
  /// Whether it depends on nothing but repeated values, as `repeat_interleave` does. Where its result meets other data,
  /// it counts as broadcast.
  bool repeats = false;
  /// Of a contraction, whether each term of a sum has its own element of every factor, so that none can be summed
  /// ahead.
  bool has_distinct_terms = false;

  bool is_broadcast(const Scalar& load) const { return (axes & ~load.variables()) != 0; }
};

/// An einsum graph with its edges in both directions. The program and the graph must outlive it.
class Dataflow {
 public:
  Dataflow(const Program& program, const EinsumGraph& graph);

  const Program& program;
  const EinsumGraph& graph;
  Pool pool;

  const Einsum& einsum(int position) const { return graph.einsums[position]; }
  int kernel(int position) const { return program.statements[einsum(position).statement].kernel; }
  /// Positions in the graph, in order.
  const std::vector<int>& writers(TensorId tensor) const { return writers_[tensor]; }
  const std::vector<int>& readers(TensorId tensor) const { return readers_[tensor]; }
  /// The elements that must be in memory at the end.
  Region kept(TensorId tensor) const { return kept_[tensor]; }
  /// The version before, or `none`.
  TensorId base(TensorId tensor) const;
  /// Bytes for each element, scales left out.
  double width(TensorId tensor) const;
  /// Of a built-in, nothing.
  const Access& access(const Einsum& einsum);

  // Remembered, so that equal layers cost a look-up. `element` is a load or the target of a form.
  Region touched(Region iterations, const Scalar& element);
  Region touching(Region iterations, const Scalar& element, Region elements);
  /// How many values the iterations give to some of their axes.
  Wide points(Region iterations, VariableMask axes);
  /// Whether a direct load has another element for each value of the axes that it uses.
  bool is_one_to_one(Region iterations, const Scalar& load) {
    return size(touched(iterations, load)) == points(iterations, load.variables());
  }

 private:
  std::vector<std::vector<int>> writers_;
  std::vector<std::vector<int>> readers_;
  std::vector<Region> kept_;
  Memo<Access> accesses_;
  /// By tensor, as `Access::repeats`. Filled on first use.
  std::vector<bool> is_repeated_;
  Memo<Region> images_;
  Memo<Region> preimages_;
  Memo<Wide> points_;
};

/// Whether a set has so many pieces that further operations on it could take minutes. Proofs leave such sets out.
inline bool is_intricate(Region region) { return region != nullptr && region->pieces().size() > 32; }
bool is_intricate(const Einsum& einsum);

}  // namespace solbound
