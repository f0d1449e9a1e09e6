#pragma once

#include <array>
#include <string>
#include <vector>

#include "solbound/einsum/pass.h"

namespace solbound {

/// A kernel, a module or a phase, and what it would cost as one fused kernel: the work that the results need of it, and
/// the needed elements that cross its boundary.
struct Part {
  /// Of a module, its path.
  std::string path;
  /// The enclosing module, or `none` at the top.
  int parent = none;
  Cost fused;
};

struct Parts {
  std::vector<Part> kernels;
  /// Parents come before their children.
  std::vector<Part> modules;
  /// By `TrainingPhase`.
  std::array<Part, 3> phases;
};

Parts find_parts(const Pass& pass);

}  // namespace solbound
