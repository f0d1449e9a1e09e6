#pragma once

#include <cstdint>
#include <unordered_map>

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

/// By the hash of some statements, a saving that no shortcut for them exceeds. Searches of one program share it.
using KnownSavings = std::unordered_map<std::size_t, double>;

}  // namespace solbound
