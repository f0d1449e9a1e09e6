#include "solbound/bounds/bounds.h"

#include <algorithm>

#include "solbound/bounds/proof/phases.h"
#include "solbound/bounds/proof/proof.h"

namespace solbound {

struct KeptProofs::Entry {
  Entry(Dataflow& flow, double at) : capacity(at), proof(flow, at), forced(proof.forced(at)) {}

  double capacity;
  TrafficProof proof;
  std::vector<Forced> forced;
};

namespace {

/// What is proven of one graph at one capacity.
struct Proven {
  Cost fused;
  /// The products at the faster type of their factors, and no vector work.
  Work kindest;
  std::vector<Forced> forced;
  std::vector<SerialPhase> phases;
};

Proven fused_only(const EinsumGraph& graph, const Roofline& roofline) {
  Proven proven{graph.cost};
  for (const Einsum& einsum : graph.einsums)
    proven.kindest.add({einsum.product_kind, roofline.faster_type(einsum), einsum.macs.value});
  return proven;
}

Proven prove(const Program& program, const EinsumGraph& graph, const Roofline& roofline, double capacity,
             KeptProofs* kept) {
  Proven proven = fused_only(graph, roofline);
  // Every argument is about external tensors that do not fit.
  if (capacity == 0 || graph.cost.read.real() <= capacity) return proven;
  KeptProofs own;
  KeptProofs& proofs = kept != nullptr ? *kept : own;
  Dataflow& flow = proofs.flow(program, graph);
  auto& entry = proofs.by_graph[&graph];
  if (!entry || entry->capacity != capacity) entry = std::make_shared<KeptProofs::Entry>(flow, capacity);
  proven.forced = entry->forced;
  proven.phases = serial_phases(flow, entry->proof.trails, entry->proof.sweeps, roofline, capacity);
  return proven;
}

class Pricer {
 public:
  Pricer(const Device& device, Fp32Policy policy, Int passes, std::pair<Bytes, Bytes> further_reads, KeptProofs* kept)
      : rated_(device, policy),
        boosted_(device, policy, device.boost(), device.memory_boost()),
        capacity_(device.on_chip_bytes()),
        passes_(passes),
        further_reads_(further_reads),
        kept_(kept) {}

  Bounds run(const Workload& first, const Workload& last) const {
    Bounds bounds;
    for (std::size_t k = 0; k < first.kernel_costs().size(); ++k)
      bounds.unfused += sum_over_passes(std::cref(rated_), *first.kernel_costs()[k], *last.kernel_costs()[k], passes_);
    const Proven from = prove(first.program(), first.graph(), rated_, capacity_, kept_);
    const Proven to = passes_ == 1 ? from : prove(last.program(), last.graph(), rated_, capacity_, kept_);
    bounds.fused = sum(false, {from.fused}, {to.fused});
    bounds.cache_aware = sum(false, from, to);
    bounds.forced = total(from.forced) < total(to.forced) ? from.forced : to.forced;
    if (passes_ == 1 && bounds.cache_aware.time > sum(false, {from.fused, {}, from.forced}, from).time)
      bounds.serial_phases = length(from.phases);
    // A faster type can move work onto the busier unit.
    bounds.hard_floor = std::ranges::min(sum(true, from, to), bounds.cache_aware, {}, &Bound::time);
    if (first.kindest() == nullptr || last.kindest() == nullptr) return bounds;
    // Fewer rows can also mean that a scatter overwrites less, and so that more is needed.
    const Proven kind_from = kindest(*first.kindest(), from);
    const Bound kind = sum(true, kind_from, passes_ == 1 ? kind_from : kindest(*last.kindest(), to));
    if (kind.time <= bounds.hard_floor.time) bounds.hard_floor = kind;
    return bounds;
  }

 private:
  Proven kindest(const Lifted& lifted, const Proven& usual) const {
    if (usual.forced.empty() && usual.phases.size() < 2) return fused_only(lifted.graph, rated_);
    return prove(lifted.program, lifted.graph, rated_, capacity_, kept_);
  }

  /// What is on chip at the start need not be fetched, and what is there at the end need not be stored. If the capacity
  /// is not known, nothing need move.
  Bound warm(Cost cost) const {
    for (Bytes* moved : {&cost.read, &cost.written})
      moved->value = capacity_ == 0 ? 0 : static_cast<Int>(std::max(moved->real() - capacity_, 0.0));
    return boosted_(cost);
  }

  Bound sum(bool is_warm, const Proven& from, const Proven& to) const {
    // The forced traffic does not grow evenly, so every pass gets that of the end with less.
    const Bytes forced = std::min(total(from.forced), total(to.forced));
    const auto cost = [&](const Proven& end, Bytes further) {
      return Cost{is_warm ? end.kindest : end.fused.work, end.fused.read + forced + further, end.fused.written};
    };
    const Price price = [&](const Cost& each) { return is_warm ? warm(each) : rated_(each); };
    Bound bound = sum_over_passes(price, cost(from, further_reads_.first), cost(to, further_reads_.second), passes_);
    Bound serial;
    for (const auto& [own, kindest] : passes_ == 1 ? from.phases : std::vector<SerialPhase>{}) {
      // The later phases have had their credit.
      const bool is_first = serial.time.count() == 0;
      serial += !is_warm ? rated_(own) : (is_first ? warm({kindest, own.read}) : boosted_({kindest, own.read}));
    }
    if (serial.time > bound.time) {
      bound.time = serial.time;
      bound.compute_limited_time = serial.compute_limited_time;
    }
    return bound;
  }

  Roofline rated_;
  Roofline boosted_;
  double capacity_;
  Int passes_;
  std::pair<Bytes, Bytes> further_reads_;
  KeptProofs* kept_;
};

}  // namespace

Dataflow& KeptProofs::flow(const Program& program, const EinsumGraph& graph) {
  std::shared_ptr<Dataflow>& known = flows[&graph];
  if (!known) known = std::make_shared<Dataflow>(program, graph);
  return *known;
}

Bounds& Bounds::operator+=(const Bounds& other) {
  for (Bound Bounds::* each : {&Bounds::unfused, &Bounds::fused, &Bounds::cache_aware, &Bounds::hard_floor})
    this->*each += other.*each;
  return *this;
}

Bounds find_bounds(const Stretch& stretch, const Device& device, Fp32Policy policy,
                   std::pair<Bytes, Bytes> further_reads, KeptProofs* kept) {
  return Pricer(device, policy, stretch.passes, further_reads, kept).run(stretch.first, stretch.last);
}

Bounds find_bounds(const Workload& workload, const Device& device, Fp32Policy policy) {
  return find_bounds(Stretch{workload, workload}, device, policy);
}

}  // namespace solbound
