#pragma once

#include <optional>
#include <vector>

#include "solbound/ir/nest.h"

namespace solbound {

/// The operands of a chain of multiplications; a division by a constant is passed over.
std::vector<Scalar> factors(const Scalar& value);

/// The two factors whose products a contraction sums.
struct Factors {
  Scalar left;
  Scalar right;
};

/// A nest is a contraction if it has a `contract` axis, or if it sums a product of which two factors vary along a
/// summed axis and one of them is broadcast along an output axis.
std::optional<Factors> contracted_factors(const Nest& nest);

/// Tells apart the multiply-accumulates of all contractions with one `pattern` on the same tensors: two iterations do
/// the same work exactly when `key` sends them to the same point. So a sum that is formed twice, under another name,
/// for a slice or along a broadcast axis, is counted once.
struct ProductIdentity {
  Nest pattern;
  Indices key;
};
ProductIdentity product_identity(const Nest& nest);

/// The nest with each load from `slot` replaced by the body of `definition`, whose slots follow from `first_slot` on.
Nest inline_definition(const Nest& nest, int slot, const Nest& definition, int first_slot);

}  // namespace solbound
