#pragma once

#include <string>
#include <vector>

#include "solbound/ir/program.h"

namespace solbound {

/// A place where positions and sizes decide what a program does: a guard, a quotient, a comparison of indices. A run
/// shows nothing about an outcome that it does not reach.
struct IndexPredicate {
  /// Of its statement in the program's text.
  int offset;
  std::string text;
  /// The least and the greatest outcome at the sizes in force.
  double low;
  double high;
  /// The largest number that it holds a position against.
  double threshold;
};

/// The same predicates in the same order, whatever the sizes. Expressions in bodies are probed at the corners of their
/// nests only.
std::vector<IndexPredicate> find_index_predicates(const Program& program);

}  // namespace solbound
