#include "solbound/einsum/phase.h"

#include <algorithm>
#include <cmath>

namespace solbound {
namespace {

/// Sizes below a byte and shared scales are rounded up, by this many bytes at most in all.
constexpr Int rounding_bytes = 8;

Wide count_of(const Work& work, const Work::Item& like) {
  const auto found = std::ranges::find_if(
      work.items(), [&](const Work::Item& item) { return item.kind == like.kind && item.dtype == like.dtype; });
  return found == work.items().end() ? 0 : found->count;
}

Wide wide_between(Wide first, Wide last, Int position, Int passes) {
  return first + floor_div<Wide>(checked_mul<Wide>(last - first, position), std::max<Int>(passes - 1, 1));
}

}  // namespace

bool agree(Bytes a, Bytes b) { return std::abs(a.value - b.value) <= rounding_bytes; }

bool agree(const Cost& a, const Cost& b) {
  const auto is_in_b = [&](const Work::Item& item) { return count_of(b.work, item) == item.count; };
  return a.work.items().size() == b.work.items().size() && std::ranges::all_of(a.work.items(), is_in_b) &&
         agree(a.read, b.read) && agree(a.written, b.written);
}

Int count_between(Int first, Int last, Int position, Int passes) {
  return narrow(wide_between(first, last, position, passes));
}

Cost cost_between(const Cost& first, const Cost& last, Int position, Int passes) {
  const auto share = [&](Wide from, Wide to) { return wide_between(from, to, position, passes); };
  Cost cost{
      {}, {narrow(share(first.read.value, last.read.value))}, {narrow(share(first.written.value, last.written.value))}};
  for (const Work::Item& item : first.work.items())
    cost.work.add({item.kind, item.dtype, share(item.count, count_of(last.work, item))});
  for (const Work::Item& item : last.work.items()) {
    if (count_of(first.work, item) == 0) cost.work.add({item.kind, item.dtype, share(0, item.count)});
  }
  return cost;
}

bool Phase::predicts(const Pass& pass, Int position) const {
  const std::size_t kernels = pass.kernel_costs().size();
  if (first.kernel_costs().size() != kernels || last.kernel_costs().size() != kernels) return false;
  for (std::size_t k = 0; k < kernels; ++k) {
    const Cost predicted = cost_between(*first.kernel_costs()[k], *last.kernel_costs()[k], position, passes);
    if (!agree(predicted, *pass.kernel_costs()[k])) return false;
  }
  return agree(cost_between(first.graph().cost, last.graph().cost, position, passes), pass.graph().cost);
}

}  // namespace solbound
