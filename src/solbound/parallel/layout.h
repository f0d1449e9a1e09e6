#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "solbound/hardware/device.h"
#include "solbound/parallel/schemes.h"

namespace solbound {

inline constexpr Int most_devices_in_layout = 1 << 20;

/// What a training step computes again in place of saving it.
enum class Checkpoint : std::uint8_t { None, Selective, Full };
inline constexpr std::array<std::string_view, 3> checkpoint_names{"none", "selective", "full"};

/// The order of a pipeline's forward and backward passes.
enum class PipelineSchedule : std::uint8_t { Alternating, GPipe, Interleaved, ZeroBubble };
inline constexpr std::array<std::string_view, 4> pipeline_schedule_names{"1f1b", "gpipe", "interleaved", "zero-bubble"};

/// Devices that share their own links, with a slower network between such nodes.
struct NodeSize {
  Int devices = 0;
  /// Bytes a second that one device can send to other nodes, and receive.
  double bandwidth = 0;
  /// If not, it is only the usual one, on which no floor may rest.
  bool is_stated = false;
};

void describe(Fields& field, const NodeSize& node);

/// The devices that take part in one collective.
struct DeviceGroup {
  double members = 1;
  double in_node = 1;

  double nodes() const { return members / in_node; }
};

/// How equal devices share one job.
struct ParallelLayout {
  /// By scheme.
  std::vector<Int> ways = std::vector<Int>(schemes().size(), 1);
  /// Of the experts' ways, those that lie on the devices of other schemes and so add none.
  Int folded = 1;
  /// For each replica. Nothing to take the best number for a pipeline, and otherwise one.
  std::optional<Int> microbatches;
  /// Bytes a second that one device can send, and receive, over all of its links.
  double bandwidth = 0;
  /// By scheme, a further limit on its own traffic, or zero.
  std::vector<double> scheme_bandwidth = std::vector<double>(schemes().size());
  std::optional<NodeSize> node;
  /// Bytes a second that one device can send to devices outside the layout.
  double outward_bandwidth = 0;
  Checkpoint checkpoint = Checkpoint::None;
  PipelineSchedule schedule = PipelineSchedule::Alternating;
  /// The runs of layers that each stage of a pipeline holds.
  Int chunks = 1;

  Int operator[](Scheme scheme) const { return ways[static_cast<std::size_t>(scheme)]; }
  Int& operator[](Scheme scheme) { return ways[static_cast<std::size_t>(scheme)]; }
  /// The factor by which a scheme multiplies the devices.
  Int own_ways(Scheme scheme) const { return (*this)[scheme] / (scheme == Scheme::Expert ? folded : 1); }
  Int devices() const;
  /// The groups that each take a share of the samples.
  Int replicas() const;
  /// The groups that each take a share of the samples or of their tokens.
  Int token_shares() const { return replicas() * (*this)[Scheme::Context]; }
  /// Over how many of those the experts are spread, and into how many parts each expert is split.
  Int expert_shares() const;
  Int expert_parts() const { return (*this)[Scheme::Tensor] * expert_shares() / (*this)[Scheme::Expert]; }
  /// How many of the token shares have each expert's weights, unless those are sharded.
  Int expert_copies() const { return token_shares() / expert_shares(); }
  /// Into how many parts the token shares cut what `level` shards, of the weights that are no experts.
  Int shards(Sharding level) const;
  /// The scheme whose links add up the gradients. There must be several token shares.
  Scheme replica_scheme() const;

  DeviceGroup group(Scheme scheme) const;
  /// Of `members` token shares that are as near to each other as they can be, and lie `apart` shares from each other.
  DeviceGroup group_of_shares(Int members, Int apart = 1) const;
  /// As `--parallel` takes it beside `--devices`. Empty for one device.
  std::string written() const;
  /// Whether it changes anything on one device.
  bool changes_step() const { return microbatches.value_or(1) > 1 || checkpoint != Checkpoint::None; }
};

/// A layout as the user wrote it, for any device. Text that is left out is empty.
struct LayoutOptions {
  std::optional<Int> devices;
  /// Like "tensor" or "tensor=8,data=4".
  std::string split;
  /// Like "50 GB/s" or "data=50 GB/s".
  std::string interconnect;
  std::optional<Int> microbatches;
  std::optional<Int> node_devices;
  std::string network;
  std::optional<Int> accumulate;
  std::string checkpoint;
  /// Like "gpipe" or "interleaved=4".
  std::string schedule;

  bool names_layout() const { return !split.empty() || devices == 1; }
  /// The most of such devices that its figures and these options say how to join.
  Int most_linked(const Device& device) const;
  /// Throws an InputError for an option that needs a layout, if there is none.
  void check_alone() const;
  /// Throws an InputError if the workload is no training step and an option needs one.
  void check_training(bool is_training) const;
};

/// Throws an InputError if the options contradict each other, or the device lacks a figure that they need.
ParallelLayout read_parallel_layout(const LayoutOptions& options, const Device& device);
/// Only its schemes and its schedule, which need no device.
ParallelLayout read_schemes(const LayoutOptions& options);
/// Gives a layout the links and the nodes of a device.
ParallelLayout connected(ParallelLayout layout, const LayoutOptions& options, const Device& device);

std::vector<Assumption> layout_assumptions(const ParallelLayout& layout, const Device& device);
void describe(Fields& field, const ParallelLayout& layout);

}  // namespace solbound
