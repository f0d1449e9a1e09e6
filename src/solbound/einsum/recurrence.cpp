// A sweep carries demand back by one iteration, so sweeps alone would take as long as the loop. After a few, we guess
// that what is needed at some iteration is needed at all earlier ones, and trim the guess until each of its points is
// needed by a result or by another of its points. No element depends on itself, so all of them are then truly needed.
#include "solbound/einsum/recurrence.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

namespace solbound {
namespace {

constexpr int sweep_limit = 32;
constexpr int sweeps_per_guess = 3;
constexpr int trim_limit = 6;

bool is_cyclic(std::span<const Einsum> einsums) {
  if (einsums.size() == 1) {
    return einsums[0].form->nest() != nullptr && std::ranges::count(einsums[0].tensors, einsums[0].tensors[0]) > 1;
  }
  std::unordered_set<TensorId> read;
  for (const Einsum& einsum : einsums) {
    for (const int slot : einsum.form->operands()) read.insert(einsum.tensors[slot]);
    if (einsum.form->nest() != nullptr && read.contains(einsum.tensors[0])) return true;
  }
  return false;
}

class Recurrence {
 public:
  Recurrence(Pool& pool, std::span<Einsum> einsums, const std::vector<Region>& demand)
      : pool_(pool), einsums_(einsums), demand_(demand) {
    for (int k = 0; k < length(einsums); ++k) {
      for (const int slot : einsums[k].form->operands()) readers_[einsums[k].tensors[slot]].emplace_back(k, slot);
    }
  }

  void solve() {
    std::vector<Region> needed(einsums_.size());
    int sweeps = 0;
    while (sweep(needed, &Pool::unite)) {
      if (++sweeps == sweep_limit) {
        pool_.note_inexact();
        break;
      }
      if (sweeps % sweeps_per_guess == 0) guess(needed);
    }
    for (int k = 0; k < length(einsums_); ++k) einsums_[k].effect = &einsums_[k].form->effect(needed[k]);
  }

 private:
  /// Merges into each node's iterations those that its readers ask for. Returns whether any changed.
  bool sweep(std::vector<Region>& needed, Region (Pool::*merge)(Region, Region)) {
    bool changed = false;
    for (int k = length(einsums_) - 1; k >= 0; --k) {
      const TensorId target = einsums_[k].tensors[0];
      Region demand = demand_[target];
      for (const auto& [reader, slot] : readers_[target])
        demand = pool_.unite(demand, einsums_[reader].form->effect(needed[reader]).reads[slot]);
      const Region merged = (pool_.*merge)(needed[k], einsums_[k].form->iterations(demand));
      if (size(merged) == size(needed[k])) continue;
      needed[k] = merged;
      changed = true;
    }
    return changed;
  }

  void guess(std::vector<Region>& needed) {
    std::vector<Region> widened = needed;
    for (int k = 0; k < length(einsums_); ++k) {
      const Form& form = *einsums_[k].form;
      if (needed[k] == nullptr || form.nest() == nullptr) continue;
      Set earlier = *needed[k];
      for (const Index& axis : variables_in(form.nest()->axes_of(AxisKind::Sequential)))
        earlier = earlier.closed_downward(axis.as_variable());
      widened[k] = pool_.intern(earlier & *form.domain());
    }
    for (int trims = 0; trims < trim_limit; ++trims) {
      if (sweep(widened, &Pool::intersect)) continue;
      needed = std::move(widened);
      return;
    }
  }

  Pool& pool_;
  std::span<Einsum> einsums_;
  const std::vector<Region>& demand_;
  std::unordered_map<TensorId, std::vector<std::pair<int, int>>> readers_;
};

}  // namespace

bool solve_recurrence(Pool& pool, std::span<Einsum> einsums, const std::vector<Region>& demand) {
  if (!is_cyclic(einsums)) return false;
  Recurrence(pool, einsums, demand).solve();
  return true;
}

}  // namespace solbound
