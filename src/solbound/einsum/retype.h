#pragma once

#include <optional>

#include "solbound/ir/program.h"

namespace solbound {

/// A what-if. docs/bounds.md says which tensors each applies to.
struct TypeChanges {
  std::optional<DType> floats;
  std::optional<DType> weights;
  /// Quantised weights for each scale, if not the type's usual number.
  std::optional<Int> group;
  std::optional<DType> cache;
  bool sparse_weights = false;
};

/// The same statements on tensors of other types. A change that finds nothing to apply to is an error.
Program retype(Program program, const TypeChanges& changes);

}  // namespace solbound
