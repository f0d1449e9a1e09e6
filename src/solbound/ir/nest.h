#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "solbound/affine/set.h"
#include "solbound/ir/scalar.h"

namespace solbound {

inline constexpr int max_axes = 24;

enum class AxisKind : std::uint8_t {
  Sequential,  ///< The index of an enclosing loop
  Parallel,
  Reduce,
  Contract,  ///< A reduction that counts as a contraction, whatever its operands look like
  Scan,      ///< Each point combines the values up to and including its own
};

struct Axis {
  AxisKind kind;
  /// May depend on named sizes and on sequential axes.
  Index extent;
  /// For printing only. May be empty.
  std::string name;

  bool reduces() const { return kind == AxisKind::Reduce || kind == AxisKind::Contract; }
  bool operator==(const Axis& other) const { return kind == other.kind && extent == other.extent; }
};

enum class Combine : std::uint8_t { Assign, Sum, Product, Max, Min };

/// What an element holds before anything is combined into it.
double identity(Combine combine);
Op operation(Combine combine);

/// A perfect loop nest. Axis k is variable k. It names tensors by slot, so that equal layers share one nest.
struct Nest {
  std::vector<Axis> axes;
  /// The body runs where each of these is at least zero.
  Indices guards;
  Combine combine = Combine::Assign;
  /// The element written, as a load from slot 0.
  Scalar target;
  Scalar body;

  bool operator==(const Nest&) const = default;
  std::size_t hash() const;

  /// Every load, also those in the target's subscripts.
  std::vector<Scalar> loads() const;
  /// Whether it gathers or scatters.
  bool has_indirection() const;
  /// Applies `change` to every extent, guard and subscript.
  Nest map_indices(const std::function<Index(const Index&)>& change) const;
  VariableMask axes_of(AxisKind kind) const;
  VariableMask reduction_axes() const { return axes_of(AxisKind::Reduce) | axes_of(AxisKind::Contract); }
  /// The scan axis, or -1.
  int scan_axis() const;

  // These need the named sizes to be bound.
  Box box() const;
  /// The axes that have more than one value.
  VariableMask long_axes() const;
  /// The points within the extents, guards ignored.
  Set rectangle() const;
  Set domain() const { return guards.empty() ? rectangle() : rectangle().where(guards); }
};

/// The variables of a mask, in order.
Indices variables_in(VariableMask mask);

}  // namespace solbound
