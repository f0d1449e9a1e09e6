#pragma once

#include <algorithm>
#include <map>
#include <optional>

#include "solbound/bounds/summary.h"
#include "solbound/parallel/balance.h"
#include "solbound/parallel/layout.h"

namespace solbound {

/// The whole bytes in an amount, and none in one below zero.
inline Bytes bytes_below(double bytes) { return {narrow(static_cast<Wide>(std::max(bytes, 0.0)))}; }

/// What divides the heads of every attention. Zero without any.
struct AttentionHeads {
  Int queries = 0;
  Int keys = 0;

  /// Engines give each device equally many heads of queries, and split or copy those of keys evenly.
  bool divide_among(Int ways) const { return queries % ways == 0 && (keys % ways == 0 || ways % keys == 0); }
};

/// Bytes that belong to tables of experts, and the others, since a layout places the two differently.
struct DenseAndRouted {
  double dense = 0;
  double routed = 0;

  double& of(const TensorType& type) { return type.routing ? routed : dense; }
  double all() const { return dense + routed; }
};

/// What a pass holds, by the way in which layouts share it out.
struct MemoryKinds {
  explicit MemoryKinds(const Pass& pass);

  /// By tensor: of a weight that is only used after a cast, the share of its bytes that the cast leaves. Otherwise 1.
  std::vector<double> used_share;
  DenseAndRouted weights;
  /// At that share: all, and those that are trained.
  DenseAndRouted used_weights;
  DenseAndRouted trained_weights;
  TrainingMemory training;
  /// By the number of heads, the bytes of a language model's keys, values and states.
  std::map<Int, double> caches;
  AttentionHeads heads;
  std::vector<StageUnit> units;
  /// Of those, the numbered modules with weights.
  double blocks = 0;
  /// The other inputs and results.
  double others = 0;
  /// What is live at the peak beyond all else here.
  double transient = 0;
  /// The casts of weights that a backward pass needs.
  double saved_casts = 0;
  /// By `Checkpoint`, what the forward pass keeps of its samples.
  std::array<double, 3> saved{};
  double layers = 0;
  /// Of the layer that saves most.
  double layer_saved = 0;
};

/// What the fullest device holds as engines and trainers lay it out. It is an estimate, and decides no verdict.
struct DeviceMemory {
  double weights = 0;
  double gradients = 0;
  double optimizer_state = 0;
  double cache = 0;
  double activations = 0;
  std::optional<double> capacity;

  double total() const { return weights + gradients + optimizer_state + cache + activations; }
  bool fits() const { return !capacity || total() <= *capacity; }
};
void describe(Fields& field, const DeviceMemory& memory);

/// The share of all weights that a device has of what `level` shards.
double share_on_device(const DenseAndRouted& bytes, const ParallelLayout& layout, Sharding level);
/// How many devices have each byte of the weights.
DenseAndRouted weight_copies(const ParallelLayout& layout);

/// With the batch's `samples`, the fullest device holds whole ones. Without, it holds the mean.
DeviceMemory memory_as_held(const MemoryKinds& kinds, const ParallelLayout& layout, Int microbatches, Int samples = 0);
/// The mean over the devices, with nothing held twice that the layout does not force.
HeldMemory least_memory(const Pass& pass, const MemoryKinds& kinds, const ParallelLayout& layout);

}  // namespace solbound
