#include "solbound/bounds/generation.h"

#include <algorithm>
#include <cmath>

namespace solbound {
namespace {

/// Sizes below a byte and shared scales are rounded up, by this many bytes at most in all.
constexpr Int rounding_bytes = 8;

Int count_of(const Work& work, const Work::Item& like) {
  const auto found = std::ranges::find_if(
      work.items(), [&](const Work::Item& item) { return item.kind == like.kind && item.dtype == like.dtype; });
  return found == work.items().end() ? 0 : found->count;
}

Cost between(const Cost& first, const Cost& last, Int position, Int passes) {
  const auto share = [&](Int from, Int to) {
    return narrow(from + floor_div<Wide>(Wide{to - from} * position, std::max<Int>(passes - 1, 1)));
  };
  Cost cost{{}, {share(first.read.value, last.read.value)}, {share(first.written.value, last.written.value)}};
  for (const Work::Item& item : first.work.items())
    cost.work.add({item.kind, item.dtype, share(item.count, count_of(last.work, item))});
  for (const Work::Item& item : last.work.items()) {
    if (count_of(first.work, item) == 0) cost.work.add({item.kind, item.dtype, share(0, item.count)});
  }
  return cost;
}

bool agree(const Cost& a, const Cost& b) {
  const auto is_in_b = [&](const Work::Item& item) { return count_of(b.work, item) == item.count; };
  return a.work.items().size() == b.work.items().size() && std::ranges::all_of(a.work.items(), is_in_b) &&
         std::abs(a.read.value - b.read.value) <= rounding_bytes &&
         std::abs(a.written.value - b.written.value) <= rounding_bytes;
}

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

bool Stretch::predicts(const Workload& pass, Int position) const {
  const std::size_t kernels = pass.kernel_costs().size();
  if (first.kernel_costs().size() != kernels || last.kernel_costs().size() != kernels) return false;
  for (std::size_t k = 0; k < kernels; ++k) {
    const Cost predicted = between(*first.kernel_costs()[k], *last.kernel_costs()[k], position, passes);
    if (!agree(predicted, *pass.kernel_costs()[k])) return false;
  }
  return agree(between(first.graph().cost, last.graph().cost, position, passes), pass.graph().cost);
}

Bound sum_over_passes(const Price& price, const Cost& first, const Cost& last, Int passes) {
  if (passes == 1) return price(first);
  return sum_between([&](Int position) { return price(between(first, last, position, passes)); }, 0, passes - 1);
}

}  // namespace solbound
