#pragma once

#include "solbound/plan/system/spec.h"

namespace solbound {

/// By stage, the position of its option, or -1 while that is open.
using StageChoices = std::vector<int>;

/// A stage, or the crossing of a link by a stage's output.
struct SystemJob {
  int stage = 0;
  /// Of a crossing.
  int link = -1;
  int processor = -1;
  std::vector<int> after;
  int clock = 0;
  double period = 0;
  /// The latest that it can end, counted from the tick of its clock.
  double due = never;
  double time = 0;
  /// The least mean time from one item to the next: less than `time` if several can be in flight.
  double interval = 0;
  /// At the highest clock: what the power model charges for.
  double arithmetic = 0;
  bool is_memory_bound = false;
  /// Its dependent steps decide its time.
  bool is_latency_bound = false;
  /// The links between its processor's devices decide its interval.
  bool is_link_bound = false;
  double resident_bytes = 0;
  /// How long it keeps each of some resources. They are numbered: processors, memories, then two for each link.
  std::vector<std::pair<int, double>> uses;

  double use_of(int resource) const;
};

/// What a placement asks of the hardware. An open stage takes its least time and uses nothing, so every figure can only
/// grow as more stages are placed.
struct SystemJobs {
  /// Each comes after those that it needs.
  std::vector<SystemJob> all;
  /// By stage.
  std::vector<int> position;
  /// Two stages whose memories no link joins. The placement is then not allowed.
  std::optional<std::pair<int, int>> unlinked;
};

int count_resources(const SystemSpec& spec);
SystemJobs make_jobs(const SystemSpec& spec, const StageChoices& choices,
                     StageCost StageOption::* bound = &StageOption::hard_floor);

struct LatencyFloor {
  /// The longest path, each job having its resources to itself.
  double path = 0;
  /// The same, or more where jobs that could run side by side need one resource.
  double time = 0;
};

LatencyFloor chain_latency(const SystemSpec& spec, const SystemJobs& jobs, const SystemChain& chain);
/// From a tick of a clock to the end of all that it sets off.
LatencyFloor clock_latency(const SystemSpec& spec, const SystemJobs& jobs, int clock);

}  // namespace solbound
