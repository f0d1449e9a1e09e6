#pragma once

#include <cstdint>

namespace solbound {

enum class OperatorKind : std::uint8_t {
  Contraction,
  Reduction,  ///< Norms, softmax and pooling too
  Pointwise,
  Layout,  ///< Copies, casts and concatenations: no arithmetic
  Other,
};

}  // namespace solbound
