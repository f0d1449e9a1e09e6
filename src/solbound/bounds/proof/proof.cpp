#include "solbound/bounds/proof/proof.h"

#include <set>

#include "solbound/bounds/proof/reuse.h"
#include "solbound/bounds/proof/statistics.h"

namespace solbound {
namespace {

Bytes rounded_down(double bytes) {
  if (bytes >= 0x1p63) throw_overflow();
  return {static_cast<Int>(bytes)};
}

/// The largest first, passing over those that share a root with one taken.
std::vector<Forced> apart(std::vector<Forced> taken, std::vector<Forced> offered) {
  std::set<TensorId> claimed;
  for (const Forced& each : taken) claimed.insert(each.roots.begin(), each.roots.end());
  std::ranges::stable_sort(offered, std::greater(), &Forced::bytes);
  for (Forced& each : offered) {
    if (std::ranges::any_of(each.roots, [&](TensorId root) { return claimed.contains(root); })) continue;
    claimed.insert(each.roots.begin(), each.roots.end());
    taken.push_back(std::move(each));
  }
  std::ranges::stable_sort(taken, std::greater(), &Forced::bytes);
  return taken;
}

}  // namespace

TrafficProof::TrafficProof(Dataflow& flow, double least_capacity)
    : chains(flow),
      refetches(flow, chains, least_capacity),
      arguments_(join(statistic_cuts(flow, chains, least_capacity), reuse_limits(flow, chains, least_capacity))) {}

std::vector<Forced> TrafficProof::forced(double capacity) const {
  std::vector<Forced> offered;
  for (const Argument& argument : arguments_) {
    const Bytes bytes = rounded_down(argument.bytes(capacity));
    if (bytes.value > 0) offered.push_back({argument.reason, argument.kernel, argument.roots, bytes});
  }
  std::vector<Forced> without_refetches = apart({}, offered);
  const Bytes refetched_bytes = rounded_down(refetches.bytes(capacity));
  if (refetched_bytes.value == 0) return without_refetches;
  std::vector<Forced> with_refetches = apart({{Reason::Refetches, none, refetches.roots(), refetched_bytes}}, offered);
  return total(with_refetches) > total(without_refetches) ? with_refetches : without_refetches;
}

Bytes total(const std::vector<Forced>& forced) {
  Bytes sum;
  for (const Forced& each : forced) sum += each.bytes;
  return sum;
}

}  // namespace solbound
