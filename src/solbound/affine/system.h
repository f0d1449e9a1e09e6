#pragma once

#include <optional>
#include <vector>

#include "solbound/affine/range.h"

namespace solbound {

/// The integer points of a box at which every guard is at least zero.
struct System {
  Box box;
  Indices guards;

  bool operator==(const System&) const = default;

  /// Simplifies the guards and tightens the box, keeping the points. False means that there are none.
  bool normalise();
  int add_variable(Range range);
  /// Puts `value` in place of a variable, whose range becomes guards.
  void replace(int variable, const Index& value);
  /// Gives a variable of its own to each division that involves a variable from `first` on. Points map one to one.
  void lift_divisions(int first);
  /// Uses one equation to remove, or come closer to removing, a variable from `first` on. Points map one to one.
  bool solve_equation(int first);
  /// The variables that guards tie together, a mask for each group. `links` are tied as well.
  std::vector<VariableMask> groups(std::vector<VariableMask> links = {}) const;
  /// The guards of one group. The variables outside it are held at zero.
  System restricted_to(VariableMask group) const;
};

/// A division that involves some variables, and has no other such inside it.
std::optional<Index::Term> innermost_division(const Index& index, VariableMask involving);

}  // namespace solbound
