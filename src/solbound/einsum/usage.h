#pragma once

#include <vector>

#include "solbound/ir/program.h"

namespace solbound {

/// How the kernels of a program, as written, use one tensor.
struct Usage {
  int first_writer = none;  ///< A kernel
  int last_writer = none;
  int last_kernel = none;
  bool is_read = false;
  bool is_result = false;
  /// Passes through memory: another kernel, a later iteration or the caller uses it.
  bool escapes = false;
};

/// By tensor. A kernel whose work nothing uses still writes the tensors that it ends with.
std::vector<Usage> find_usage(const Program& program);

struct MemoryUse {
  Bytes weights;
  /// Inputs, weights, state and results, which every implementation holds.
  Bytes resident;
  /// The most that is live at once when the kernels run as written and each tensor is freed after its last use.
  Bytes peak;
};

MemoryUse find_memory_use(const Program& program, std::vector<Usage> usage);

/// What a training step holds beside its weights, as written.
struct TrainingMemory {
  /// What the backward pass leaves for the optimiser or the caller.
  Bytes gradients;
  /// State that only the optimiser uses.
  Bytes optimizer_state;
  /// The part of that which this step makes, as a first step does.
  Bytes new_state;
  /// What the forward pass leaves for the backward pass.
  Bytes saved_activations;
};

TrainingMemory find_training_memory(const Program& program, const std::vector<Usage>& usage);

}  // namespace solbound
