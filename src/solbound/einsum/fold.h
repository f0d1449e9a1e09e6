#pragma once

#include <optional>

#include "solbound/affine/range.h"
#include "solbound/ir/scalar.h"

namespace solbound {

/// The index that an expression equals, if it is an index value or a whole number.
std::optional<Index> as_index(const Scalar& value);

/// Evaluates what constants and indices decide. Data is taken to be finite, so 0 * x is 0 and x - inf is -inf.
Scalar fold(const Scalar& value, const Box& box);

/// A node whose value depends on which side of `guard` a point lies.
struct Branch {
  Scalar node;
  Index guard;
  Scalar if_holds;
  Scalar otherwise;
};
/// A comparison, minimum, maximum or absolute value of indices in a folded expression.
std::optional<Branch> find_branch(const Scalar& value);

Scalar replace(const Scalar& value, const Scalar& node, const Scalar& replacement);

}  // namespace solbound
