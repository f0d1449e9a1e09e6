#pragma once

#include <cstdint>

namespace solbound {

enum class ShortcutKind : std::uint8_t {
  ContractionOrder,  ///< Two contractions are done in the other order
  MovedSum,          ///< A sum or a mean is taken before a linear map, not after
  FoldedWeights,     ///< Work on the weights is done once, ahead of the run
};

/// Which tensors a shortcut may fold into new weights.
enum class Folding : std::uint8_t {
  Weights,      ///< And what plain statements make from them
  Precomputed,  ///< Also all else that the lift makes beforehand. Nothing is sought unless that is more.
};

}  // namespace solbound
