#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "solbound/einsum/simplify.h"

namespace solbound {

/// What an implementation may do. Each allows what the one before does.
enum class Freedom : std::uint8_t {
  AsWritten,      ///< One kernel of a framework
  WholeProgram,   ///< Precomputes weights, keeps running sums, and leaves alone what an update does not change
  FrozenWeights,  ///< Precomputes in training too, from the weights that the program does not update
  AppendInPlace,  ///< Grows or shifts an input where it lies
};

/// The einsum graph of what `results` and the updates of external tensors need, and its fused cost.
/// The program's sizes must be bound. The graph points into `context`.
EinsumGraph lift(Context& context, const Program& program, const std::vector<Precision>& precisions,
                 const std::vector<Kept>& results, Freedom freedom, Unfollowed unfollowed = Unfollowed::IsData);

/// A whole program's graph, and that program as the graph has it: the tensors that are stored are weights. Tensors,
/// statements and kernels have the numbers that they were written with.
struct Lifted {
  std::shared_ptr<const Program> program;
  EinsumGraph graph;
};

Lifted lift_program(Context& context, std::shared_ptr<const Program> program, Freedom freedom = Freedom::WholeProgram,
                    Unfollowed unfollowed = Unfollowed::IsData);

}  // namespace solbound
