#include "solbound/ir/nest.h"

#include <array>
#include <bit>

#include "solbound/support/hash.h"

namespace solbound {

double identity(Combine combine) {
  constexpr std::array values{0.0, 0.0, 1.0, -infinity, infinity};
  return values[static_cast<std::size_t>(combine)];
}

Op operation(Combine combine) {
  constexpr std::array operations{Op::Select, Op::Add, Op::Mul, Op::Max, Op::Min};
  return operations[static_cast<std::size_t>(combine)];
}

std::size_t Nest::hash() const {
  std::size_t seed = mix(mix(target.hash(), body.hash()), static_cast<int>(combine));
  for (const Axis& axis : axes) seed = mix(seed, axis.extent.hash());
  for (const Index& guard : guards) seed = mix(seed, guard.hash());
  return seed;
}

std::vector<Scalar> Nest::loads() const {
  if (target.is_direct()) return body.loads();
  std::vector<Scalar> found = call(Op::Add, body, target).loads();
  found.pop_back();
  return found;
}

Nest Nest::map_indices(const std::function<Index(const Index&)>& change) const {
  Nest changed{axes, guards, combine, target.map_indices(change), body.map_indices(change)};
  for (Axis& axis : changed.axes) axis.extent = change(axis.extent);
  for (Index& guard : changed.guards) guard = change(guard);
  return changed;
}

bool Nest::has_indirection() const { return !target.is_direct() || !std::ranges::all_of(loads(), &Scalar::is_direct); }

VariableMask Nest::long_axes() const {
  VariableMask found = 0;
  for (int axis = 0; axis < length(axes); ++axis) found |= axes[axis].extent != 1 ? bit(axis) : 0;
  return found;
}

VariableMask Nest::axes_of(AxisKind kind) const {
  VariableMask mask = 0;
  for (int k = 0; k < length(axes); ++k) mask |= axes[k].kind == kind ? bit(k) : 0;
  return mask;
}

int Nest::scan_axis() const {
  const VariableMask mask = axes_of(AxisKind::Scan);
  return mask == 0 ? -1 : std::countr_zero(mask);
}

Box Nest::box() const {
  Box ranges;
  ranges.reserve(axes.size());
  for (const Axis& axis : axes) ranges.push_back({0, range_of(axis.extent, ranges).high - 1});
  return ranges;
}

Set Nest::rectangle() const {
  Indices limits;
  for (int k = 0; k < length(axes); ++k) {
    if (!axes[k].extent.is_constant()) limits.push_back(axes[k].extent - 1 - Index::variable(k));
  }
  return Set(box(), limits);
}

Indices variables_in(VariableMask mask) {
  Indices indices;
  for (; mask != 0; mask &= mask - 1) indices.push_back(Index::variable(std::countr_zero(mask)));
  return indices;
}

}  // namespace solbound
