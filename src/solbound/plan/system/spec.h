#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "solbound/bounds/bounds.h"
#include "solbound/estimate/estimate.h"

// docs/systems.md describes the model. Times are in seconds, and -1 stands for no processor, memory or link.
namespace solbound {

inline constexpr int system_format_version = 1;
inline constexpr double never = std::numeric_limits<double>::infinity();

enum class Scheduling : std::uint8_t { Preemptive, NonPreemptive, Concurrent };
inline constexpr std::array<std::string_view, 3> scheduling_names{"preemptive", "non-preemptive", "concurrent"};

struct SystemMemory {
  std::string name;
  /// Zero for a processor's own memory, until its device is known.
  double bandwidth = 0;
};

struct SystemProcessor {
  std::string name;
  /// All of its devices as one.
  Device device;
  int memory = -1;
  /// Of the device's memory, in bytes.
  double capacity = never;
  Scheduling scheduling = Scheduling::Preemptive;
  double static_watts = 0;
  double dynamic_watts = 0;
  double exponent = 3;
  bool states_scheduling = false;
  /// How much of it a fixed time holds while it is concurrent.
  double fixed_share = 0;
  Int devices = 1;
  Device each_device;

  /// Whether it has several cores or devices, and the file does not say that stages take turns on them.
  bool may_overlap() const;
};

struct SystemLink {
  std::string name;
  /// In each direction.
  double bandwidth = 0;
  double latency = 0;
  /// The memories that it joins.
  std::array<int, 2> ends{-1, -1};
};

/// The least that one run of a stage takes.
struct StageCost {
  double time = 0;
  /// The part that slows with the clock.
  double compute = 0;
  /// The part that no other stage's arithmetic can overlap.
  double exclusive = 0;
  double bytes = 0;
  /// What those bytes take at the bandwidth of the device.
  double memory = 0;
  /// What limits `time`, of a model.
  std::optional<Bottleneck> bottleneck;
  /// For which the links between a processor's devices are busy.
  double links = 0;
};

struct StageOption {
  int processor = -1;
  /// The `time` that the file states.
  double fixed_time = 0;
  StageCost hard_floor;
  StageCost cache_aware;
  /// What lies between the two.
  std::vector<Credit> credits;
  /// Of a model, running alone.
  std::optional<Estimate> estimate;
  std::optional<Seconds> even_routing;
  /// The least that a model holds in memory while it runs.
  double resident_bytes = 0;
};

struct SystemStage {
  std::string name;
  std::vector<int> after;
  /// The stage whose rate sets it off: itself, if it has a rate.
  int clock = -1;
  double period = 0;
  double deadline = never;
  /// The most items that it works on at once.
  double in_flight = never;
  /// One for each processor that it may run on, or one with none.
  std::vector<StageOption> options;
  int link = -1;
  /// For a stage with no processor.
  int memory = -1;
  std::optional<double> output_bytes;
  /// Stated work.
  double operations = 0;
  double bytes = 0;
  std::optional<DType> dtype;
  Fp32Policy policy = Fp32Policy::Tf32;
  std::vector<Seconds> samples;
};

struct SystemChain {
  std::string name;
  int from = 0;
  int to = 0;
  double deadline = never;
  /// By stage, whether it is on a path from `from` to `to`.
  std::vector<bool> members;
  std::vector<Seconds> samples;
};

struct SystemPower {
  double base_watts = 0;
  double budget_watts = never;
  /// The mean power at which the temperature reaches its limit.
  double thermal_watts = never;
};

struct SystemSpec {
  std::string name;
  bool is_double_buffered = true;
  /// Whether the clocks can be locked to each other at any offsets. Free ones drift, so their ticks come to coincide.
  bool has_locked_clocks = false;
  std::vector<SystemMemory> memories;
  std::vector<SystemProcessor> processors;
  std::vector<SystemLink> links;
  /// Each comes after those that it needs.
  std::vector<SystemStage> stages;
  std::vector<SystemChain> chains;
  SystemPower power;

  double idle_watts() const;
  /// The highest clock that the budget leaves a processor, as a share of its own highest.
  double clock_share(int processor) const;
  /// Also times the stated work that may run there.
  void set_device(int processor, const Device& one);
};

/// Reads a system file, given as JSON with the same keys. Devices, models and samples are left to the caller, and so
/// are a model's `settings`, of which this knows only the names.
SystemSpec read_system(std::string_view json_text, const std::vector<std::string>& settings);

/// A model's cost on a processor. `passes` holds one of each form that it runs.
StageOption model_option(int processor, const Device& device, Fp32Policy policy, const Bounds& bounds,
                         const std::vector<const Pass*>& passes);

}  // namespace solbound
