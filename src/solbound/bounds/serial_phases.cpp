#include "solbound/bounds/serial_phases.h"

#include <algorithm>
#include <map>

namespace solbound {
namespace {

constexpr int split_limit = 3;
constexpr double least_gain = 0.02;

/// Positions in `totals` at which to split, best first, with the two ends.
std::vector<int> choose_splits(const std::vector<RunningTotal>& totals, const Roofline& roofline, double capacity) {
  const double prefetched = roofline({.read = {static_cast<Int>(capacity)}}).time.count();
  const auto time = [&](int from, int to) {
    return std::max(totals[to].compute - totals[from].compute,
                    totals[to].memory - totals[from].memory - (from == 0 ? 0 : prefetched));
  };
  std::vector<int> splits{0, length(totals) - 1};
  for (int round = 0; round < split_limit; ++round) {
    std::pair<double, int> best{least_gain * time(0, length(totals) - 1), none};
    for (int k = 1; k < length(splits); ++k) {
      for (int at = splits[k - 1] + 1; at < splits[k]; ++at) {
        const double gain = time(splits[k - 1], at) + time(at, splits[k]) - time(splits[k - 1], splits[k]);
        if (gain > best.first) best = {gain, at};
      }
    }
    if (best.second == none) break;
    splits.insert(std::ranges::lower_bound(splits, best.second), best.second);
  }
  return splits;
}

/// The products of some iterations. If a node shares products with another, which are whose is not known.
void add_products(const Einsum& einsum, Region iterations, const Roofline& roofline, SerialPhase& phase) {
  if (einsum.macs.value != size(einsum.effect->iterations)) return;
  phase.cost.work.add({einsum.product_kind, einsum.product_type, narrow(size(iterations))});
  phase.fastest.add({einsum.product_kind, roofline.faster_type(einsum), narrow(size(iterations))});
}

/// The totals up to each of some events, counted from 1, and up to the end. `before` has an event for each visit.
std::vector<RunningTotal> estimate(Dataflow& flow, const std::vector<Visit>& visits, const std::vector<int>& before,
                                   int events, const Roofline& roofline) {
  std::vector<RunningTotal> totals(events + 2);
  for (int k = 0; k < length(visits); ++k) {
    const Einsum& einsum = flow.einsum(visits[k].einsum);
    SerialPhase alone;
    Cost& cost = alone.cost;
    add_products(einsum, visits[k].iterations, roofline, alone);
    for (const int slot : einsum.form->operands()) {
      const Tensor& tensor = flow.program.tensors[einsum.tensors[slot]];
      if (tensor.is_external()) cost.read += tensor.type->bytes(size(einsum.effect->reads[slot]));
    }
    const Bound bound = roofline(cost);
    totals[before[k]].compute += bound.compute_time.count();
    totals[before[k]].memory += bound.memory_time.count();
  }
  for (int k = 1; k < length(totals); ++k)
    totals[k] = {totals[k].compute + totals[k - 1].compute, totals[k].memory + totals[k - 1].memory};
  return totals;
}

std::vector<RunningTotal> in_program_order(Dataflow& flow, const std::vector<Visit>& visits,
                                           const std::vector<Event>& events, const Roofline& roofline) {
  std::vector<int> before(visits.size());
  for (int k = 0; k < length(visits); ++k)
    before[k] = 1 + static_cast<int>(std::ranges::upper_bound(events, k, {}, &Event::visit) - events.begin());
  return estimate(flow, visits, before, length(events), roofline);
}

}  // namespace

std::vector<RunningTotal> running_totals(Dataflow& flow, const Roofline& roofline) {
  const std::vector<Visit> visits = all_visits(flow);
  return in_program_order(flow, visits, find_critical_path(flow, visits), roofline);
}

bool gains_from_split(const std::vector<RunningTotal>& totals, const Roofline& roofline, double capacity) {
  return choose_splits(totals, roofline, capacity).size() > 2;
}

std::vector<SerialPhase> serial_phases(Dataflow& flow, DependenceChains& chains, const Refetches& refetches,
                                       const Roofline& roofline, double capacity) {
  if (flow.graph.cost.read.real() <= capacity) return {};
  const std::vector<Visit> visits = all_visits(flow);
  std::vector<Event> events = find_critical_path(flow, visits);
  if (!gains_from_split(in_program_order(flow, visits, events, roofline), roofline, capacity)) return {};
  events = choose_rows(flow, visits, std::move(events));
  std::vector<int> before(visits.size());
  std::ranges::transform(place(flow, visits, events), before.begin(), &Placement::before);
  const std::vector<int> splits =
      choose_splits(estimate(flow, visits, before, length(events), roofline), roofline, capacity);
  std::vector<Event> chosen;
  for (const int split : part(splits, 1, length(splits) - 1)) chosen.push_back(events[split - 1]);

  std::vector<SerialPhase> phases(chosen.size() + 1);
  std::map<std::pair<int, TensorId>, std::pair<Region, double>> fetched;
  const std::vector<Placement> placements = place(flow, visits, chosen);
  for (int k = 0; k < length(visits); ++k) {
    const auto& [phase, later, next, earlier] = placements[k];
    const Einsum& einsum = flow.einsum(visits[k].einsum);
    if (next != phase + 1 || einsum.form->product_pattern() == nullptr) continue;
    const Region iterations = flow.pool.intersect(later, earlier);
    add_products(einsum, iterations, roofline, phases[phase]);
    for (const Scalar* load : irreducible_loads(flow, einsum)) {
      const Rooted source = chains.of(einsum.tensors[load->slot()]);
      if (!source) continue;
      auto& [region, width] = fetched.try_emplace({phase, source.root}, nullptr, source.chain->width).first->second;
      region = flow.pool.unite(region, chains.ends(iterations, *load, *source.chain));
      width = std::min(width, source.chain->width);
    }
  }
  for (const auto& [where, what] : fetched)
    phases[where.first].cost.read += Bytes{static_cast<Int>(what.second * static_cast<double>(size(what.first)))};
  for (int phase = 0; phase < length(phases); ++phase) {
    std::vector<ReuseInterval> inside = refetches.intervals();
    std::erase_if(inside, [&](const ReuseInterval& interval) {
      return interval.opens < splits[phase] || interval.closes > splits[phase + 1];
    });
    const double bytes = std::max(phases[phase].cost.read.real() - (phase == 0 ? 0 : capacity), 0.0);
    phases[phase].cost.read = {static_cast<Int>(bytes + refetched(inside, capacity))};
  }
  return phases;
}

}  // namespace solbound
