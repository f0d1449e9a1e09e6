#pragma once

#include <cstdint>

namespace solbound {

enum class ShortcutKind : std::uint8_t {
  ContractionOrder,  ///< Two contractions are done in the other order
  MovedSum,          ///< A sum or a mean is taken before a linear map, not after
  FoldedWeights,     ///< Work on the weights is done once, ahead of the run
};

}  // namespace solbound
