#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "solbound/rewrite/algebra/monomial.h"

namespace solbound {

struct MadeTensor {
  Shape shape;
  DType dtype;
  /// Made from weights alone, ahead of the run.
  bool is_fixed;
};

/// Statements that make one tensor anew; the last writes it. New tensors are numbered on from the program's.
struct Replacement {
  std::vector<MadeTensor> made;
  std::vector<Nest> lines;
  /// Multiply-accumulates and other operations in each run.
  double cost = 0;
  /// The operands of the first product that each run takes for the term with the most factors.
  std::vector<TensorId> first_pair;
  /// Whether two weights are contracted with each other to make an operand.
  bool merges_weights = false;
};

/// By the hash of a term, what it has been found to cost at least. The detours to one result share most of their terms.
using TermCosts = std::unordered_map<std::size_t, double>;

struct OrderSetting {
  const Program& program;
  /// By tensor.
  const std::vector<bool>& is_fixed;
  /// No intermediate is wider.
  DType dtype;
  /// Whether sums of products count as contractions.
  bool contracts;
  /// Only orders that cost less are wanted.
  double limit;
};

/// The cheapest way that was found to make `result` from its terms: a factor is summed as early as it can be, and the
/// factors meet in pairs. None if the terms have too many factors or axes, or if it is not below the limit.
std::optional<Replacement> cheapest_order(std::vector<Monomial> terms, TensorId result, const OrderSetting& setting,
                                          TermCosts& known);

}  // namespace solbound
