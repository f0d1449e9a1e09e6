#pragma once

#include <cstdint>
#include <vector>

#include "solbound/ir/program.h"

namespace solbound {

/// Whether an external tensor may be a mask, a length or a position. A floating factor of a contraction is none.
enum class MaskInput : std::uint8_t {
  No,
  /// A floating or narrow input, or a stored matrix, that is tested for equality with a constant
  Tested,
  /// An input or state of booleans or of 32-bit or 64-bit integers, a weight of booleans whose values are not known, or
  /// another tensor that is only compared with constants, is named a mask, or resembles one
  Flags,
  /// A floating input or stored matrix that is added to the scores of a softmax
  Penalties,
};

/// By tensor.
std::vector<MaskInput> find_mask_inputs(const Program& program);

/// By kernel, whether it gathers or scatters.
std::vector<bool> indexing_kernels(const Program& program);

/// Whether a loss's test for ignored labels is a mask. Nearly every loss has one, so it counts only if the label to
/// ignore is not PyTorch's default, if the example has it, or if a sample has several labels that are not also the
/// tokens it looks up.
bool ignores_labels(const Program& program, const std::vector<bool>& is_indexing);

/// By tensor, whether it is the test that label smoothing makes again for the labels that a loss has ignored.
std::vector<bool> smoothing_tests(const Program& program);

}  // namespace solbound
