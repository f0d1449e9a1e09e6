#include "solbound/plan/parallel/exchange.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "solbound/support/text.h"

namespace solbound {
namespace {

/// By position, the bytes that the forward pass has made from products and still needs after that node.
std::vector<double> forward_crossings(const Dataflow& flow) {
  const std::vector<Source> sources = find_sources(flow.program);
  const int count = length(flow.graph.einsums);
  std::vector<bool> follows_product(sources.size());
  std::vector<double> crossing(count + 1);
  for (int k = 0; k < count; ++k) {
    const Einsum& einsum = flow.einsum(k);
    const TensorId target = einsum.tensors[0];
    const auto follows = [&](int slot) { return follows_product[einsum.tensors[slot]]; };
    if (einsum.macs.value > 0 || std::ranges::any_of(einsum.form->operands(), follows)) follows_product[target] = true;
    if (!follows_product[target] || sources[target] <= Source::Weights || flow.writers(target).back() != k) continue;
    // Each reader keeps alive at least what it reads itself.
    double held = 0;
    for (int r = length(flow.readers(target)) - 1; r >= 0; --r) {
      const int at = flow.readers(target)[r];
      if (at <= k || phase_at(flow, at) != TrainingPhase::Forward) continue;
      const Einsum& reader = flow.einsum(at);
      for (const int slot : reader.form->operands()) {
        if (reader.tensors[slot] != target) continue;
        const Region read = reader.effect->reads[slot];
        const double bytes = std::min(bytes_in(flow, target, read), bytes_in(flow, target, flow.graph.written[target]));
        const double more = std::max(bytes - held, 0.0);
        crossing[k] += more;
        crossing[at] -= more;
        held += more;
      }
    }
  }
  for (int k = 1; k < count; ++k) crossing[k] += crossing[k - 1];
  return crossing;
}

/// The chance that a token which picks uniformly picks none of `local` experts.
double chance_of_missing(const Routing& routing, double local) {
  double chance = 1;
  for (Int pick = 0; pick < routing.picks; ++pick)
    chance *= std::max(1 - (local / static_cast<double>(routing.experts - pick)), 0.0);
  return chance;
}

}  // namespace

Collectives pipeline_collectives(Dataflow& flow, Int stages, Int devices) {
  std::vector<int> layers;
  for (int k = 0; k < length(flow.graph.einsums); ++k) {
    if (flow.einsum(k).macs.value == 0 || phase_at(flow, k) != TrainingPhase::Forward) continue;
    // Stages could share out the steps of a loop, and nothing is known of what passes between those.
    if (flow.program.statements[flow.einsum(k).statement].loop != none) return {};
    layers.push_back(k);
  }
  if (length(layers) < stages)
    fail("{} stages need a product each, and the forward pass has {}; use fewer stages", stages, layers.size());
  const std::vector<double> crossing = forward_crossings(flow);
  double left = 0;
  for (const int k : layers) left += flow.einsum(k).macs.real();
  // Near the ends very little may cross, as where only the last token is needed, but no real stage is that small.
  const double least_stage = left / static_cast<double>(stages) / 4;
  double done = 0;
  Collectives cuts;
  Collectives inner;
  for (int k = 1; k < length(layers); ++k) {
    const double bytes = *std::min_element(crossing.begin() + layers[k - 1], crossing.begin() + layers[k]);
    cuts.push_back({Scheme::Pipeline, "send", layers[k - 1], bytes, bytes / static_cast<double>(devices)});
    done += flow.einsum(layers[k - 1]).macs.real();
    left -= flow.einsum(layers[k - 1]).macs.real();
    if (std::min(done, left) >= least_stage) inner.push_back(cuts.back());
  }
  if (length(inner) >= stages - 1) cuts = std::move(inner);
  std::ranges::stable_sort(cuts, {}, &Collective::bytes);
  return part(cuts, 0, static_cast<int>(stages) - 1);
}

Collectives expert_collectives(Dataflow& flow, Int ways, Int devices) {
  // The products that one ranking routes in one phase: tokens travel before the first and after the last.
  std::map<std::pair<TensorId, TrainingPhase>, std::size_t> returns;
  Collectives found;
  for (int k = 0; k < length(flow.graph.einsums); ++k) {
    const Einsum& einsum = flow.einsum(k);
    if (einsum.form->product_pattern() == nullptr) continue;
    const std::vector<Scalar> loads = einsum.form->nest()->body.loads();
    const auto table = std::ranges::find_if(loads, [&](const Scalar& load) {
      return !load.is_direct() && flow.program.type(einsum.tensors[load.slot()]).routing;
    });
    if (table == loads.end()) continue;
    const Routing routing = flow.program.type(einsum.tensors[table->slot()]).routing.value_or(Routing{});
    if (routing.experts < ways) fail("{} experts cannot be spread over {} devices; use fewer", routing.experts, ways);
    const Scalar ids = table->loads().front();
    const Region iterations = einsum.effect->iterations;
    const auto draws = static_cast<double>(flow.points(iterations, ids.variables()));
    const auto inputs = static_cast<double>(flow.points(iterations, flow.access(einsum).reduced & ~ids.variables()));
    const double outputs = static_cast<double>(size(iterations)) / draws / inputs;
    const auto exchange = [&](double row_bytes) {
      const auto picks = static_cast<double>(routing.picks);
      const double local = static_cast<double>(routing.experts) / static_cast<double>(ways);
      const double bytes = draws / picks * row_bytes;
      // A token visits as few other devices as hold its picks, and the network may copy or add up on the way.
      const double fewest = std::ceil(picks / std::ceil(local)) - 1;
      const double expected = static_cast<double>(ways - 1) * (1 - chance_of_missing(routing, local));
      return Collective{Scheme::Expert,
                        "all-to-all",
                        k,
                        bytes,
                        fewest > 0 ? bytes * (fewest + 1) / 2 / static_cast<double>(devices) : 0,
                        bytes * expected / static_cast<double>(devices)};
    };
    const auto [back, is_first] =
        returns.try_emplace({einsum.tensors[ids.slot()], phase_at(flow, k)}, found.size() + 1);
    const double width = bits(einsum.product_type) / 8.0;
    if (is_first) found.insert(found.end(), 2, exchange(inputs * width));
    // A wide accumulator need not travel as it is.
    found[back->second] = exchange(outputs * std::min(flow.width(einsum.tensors[0]), std::max(width, 2.0)));
  }
  if (found.empty()) fail("expert parallelism needs weight matrices that data picks, and there are no experts here");
  return found;
}

}  // namespace solbound
