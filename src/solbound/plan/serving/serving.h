#pragma once

#include <optional>
#include <string>
#include <vector>

#include "solbound/plan/serving/steady_state.h"

namespace solbound {

struct ServingOptions {
  /// If empty, powers of two up to the most that fit.
  std::vector<Int> concurrency;
  std::optional<Seconds> first_token_target;
  std::optional<Seconds> per_token_target;
  LayoutOptions sharing;
  /// Of a pool that takes the prompts alone.
  std::optional<LayoutOptions> prompts;
  /// Giving it asks for a search.
  std::optional<Int> most_devices;
  /// By device, dollars for an hour of one.
  std::vector<std::optional<double>> prices;
  Fp32Policy policy = Fp32Policy::Tf32;

  bool has_targets() const { return first_token_target || per_token_target; }
  Int most_searched() const { return most_devices.value_or(64); }
  bool is_met_by(const Pace& pace) const;
};

struct ServingPoint {
  Int concurrency = 1;
  std::optional<bool> fits;
  SteadyState::Floors floors;
  std::optional<EstimatedPace> estimate;
  DeviceMemory memory;
};

/// Some devices in one layout, at each concurrency.
struct Deployment {
  std::string name;
  std::string title;
  ParallelLayout layout;
  std::optional<ParallelLayout> prompts;
  std::optional<double> price;
  std::optional<Int> most_sequences;
  std::optional<Int> likely_sequences;
  std::optional<std::string> borrowed_from;
  /// False if the pool for prompts cannot hold even one.
  bool holds_prompt = true;
  std::vector<ServingPoint> points;
};

/// One layout at one concurrency, by its estimate.
struct OperatingPoint {
  ParallelLayout layout;
  Int concurrency = 1;
  Pace pace;

  double per_device() const { return pace.tokens_per_second / static_cast<double>(layout.devices()); }
};

/// What a search finds for one kind of device.
struct ServingChoice {
  std::string name;
  std::string title;
  std::optional<double> price;
  /// The fewest devices on which a layout is ruled out neither by its hard floors nor by its memory.
  std::optional<Int> least_devices;
  /// The most throughput for each device that meets the targets.
  std::optional<OperatingPoint> best;
  /// The points that no other beats in both that and the speed for each user, the fastest for a user first.
  std::vector<OperatingPoint> frontier;
};

struct ServingPlan {
  WorkloadSummary workload;
  RequestMix mix;
  ServingOptions options;
  bool has_experts = false;
  /// Of a search, the best. Nothing if it found none that fits.
  std::optional<Deployment> deployment;
  /// The best first. Nothing if the device and the layout were given.
  std::optional<std::vector<ServingChoice>> search;
  Caveats caveats;
};
void describe(Fields& field, const ServingPlan& plan);

/// docs/serving.md defines each figure.
ServingPlan plan_serving(ServedModel& model, const std::vector<Device>& devices, const ServingOptions& options);
ServingChoice search_layouts(ServedModel& model, const Device& device, const ServingOptions& options);
/// Those of the options, or else powers of two and the most that engines hold.
std::vector<Int> concurrencies(const DevicePool& pool, const ServingOptions& options);
/// No estimate is faster than the floor with even routing, at the batch that it has.
std::optional<EstimatedPace> bounded_estimate(const SteadyState& server, double concurrency);

}  // namespace solbound
