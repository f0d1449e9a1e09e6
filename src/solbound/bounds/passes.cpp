#include "solbound/bounds/passes.h"

#include <algorithm>

namespace solbound {
namespace {

/// The sum of an arithmetic series.
Bound series(const Bound& first, const Bound& last, Int terms) {
  Bound ends = first;
  ends += last;
  const auto whole = [&](Int both) { return narrow(Wide{both} * terms / 2); };
  const double times = static_cast<double>(terms) / 2;
  return {{whole(ends.macs.value)}, {whole(ends.vector_ops.value)},
          {whole(ends.read.value)}, {whole(ends.written.value)},
          ends.time * times,        ends.compute_time * times,
          ends.memory_time * times, ends.compute_limited_time * times};
}

/// A convex function that meets its chord at one inner point is straight.
Bound sum_between(const std::function<Bound(Int)>& at, Int low, Int high) {
  const Bound first = at(low);
  if (low == high) return first;
  const Bound last = at(high);
  const Int middle = low + ((high - low) / 2);
  const Bound inner = at(middle);
  const auto is_straight = [&](Seconds Bound::* side) {
    const double share = static_cast<double>(middle - low) / static_cast<double>(high - low);
    return first.*side + ((last.*side - first.*side) * share) <= inner.*side * (1 + 1e-12);
  };
  if (std::ranges::all_of(std::array{&Bound::time, &Bound::compute_time, &Bound::memory_time}, is_straight))
    return series(first, last, high - low + 1);
  return sum_between(at, low, middle) += sum_between(at, middle + 1, high);
}

}  // namespace

Bound sum_over_passes(const CostFunction& price, const Cost& first, const Cost& last, Int passes) {
  if (passes == 1) return price(first);
  return sum_between([&](Int position) { return price(cost_between(first, last, position, passes)); }, 0, passes - 1);
}

}  // namespace solbound
