#pragma once

#include "solbound/rewrite/draft.h"

namespace solbound {

// A rule looks at one line, which is a nest, and says whether it changed the draft.

/// Drops operations, guards and reduction axes that do nothing.
bool drop_identities(Draft& draft, int position);
/// Orders a chain of products or sums so that the operands with fewer axes meet first.
bool regroup_chains(Draft& draft, int position);

/// Moves a statement that reads nothing from its loops in front of them, with axes in their place.
bool leave_loops(Draft& draft, int position);
/// Computes a statement once where it is the same along an axis, and copies it along that.
bool hoist_statement(Draft& draft, int position);
/// Applies the factors that are constant along the summed axes after the sum.
bool hoist_factors(Draft& draft, int position);
/// Sums two terms apart, if one needs fewer axes or is a contraction.
bool split_terms(Draft& draft, int position);

/// Makes the readers of a copy or a constant read what it was made from.
bool forward_copy(Draft& draft, int position);
/// Makes the writers of a temporary write its plain copy.
bool absorb_copy(Draft& draft, int position);
/// Puts a product into the one sum that adds it up.
bool inline_summand(Draft& draft, int position);
/// Turns a statement that repeats an earlier one into a copy of it.
bool share_statement(Draft& draft, int position);
/// Computes once what this and a later statement of its kernel both compute.
bool share_expression(Draft& draft, int position);

}  // namespace solbound
