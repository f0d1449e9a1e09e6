#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "solbound/ir/program.h"

namespace solbound {

/// `result[target] += coefficient * factors...` at each point within the extents where all guards hold. The slot of a
/// load is a tensor's id.
struct Monomial {
  Shape extents;
  Indices guards;
  Indices target;
  double coefficient = 1;
  std::vector<Scalar> factors;

  bool operator==(const Monomial&) const = default;
  std::size_t hash() const;
  void map_indices(const std::function<Index(const Index&)>& change);
  Index add_variable(Int extent);
  VariableMask factor_variables() const;
};

/// The statements that write each of some tensors.
using Definitions = std::map<TensorId, std::span<const Nest>>;

/// A statement as a sum of monomials, with the definitions put in for their tensors. None if there would be too many,
/// or too many variables in one.
std::optional<std::vector<Monomial>> multiplied_out(const Nest& nest, const Definitions& definitions,
                                                    const Program& program);

}  // namespace solbound
