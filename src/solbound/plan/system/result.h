#pragma once

#include <optional>
#include <string>
#include <vector>

#include "solbound/bounds/analysis.h"
#include "solbound/diagnose/latency.h"
#include "solbound/plan/system/checks.h"

namespace solbound {

/// What the floors say about a system, in its best placement. Times are in seconds, and `never` stands for none.
struct SystemResult {
  struct Check {
    SystemCheck check{};
    std::string subject;
    double needed = 0;
    bool rests_on_power = false;
  };
  struct Floors {
    double any_placement = 0;
    double placed = 0;
    double cache_aware = 0;
  };
  struct Measured {
    Latency latency;
    std::optional<Seconds> worst_case;
    Int below_floor = 0;
    Int late = 0;
  };
  struct Stage {
    std::string name;
    std::string processor;
    std::string link;
    double period = 0;
    double deadline = never;
    double start = 0;
    double floor = 0;
    double cache_aware = 0;
    std::optional<Measured> measured;
    std::optional<WorkloadSummary> workload;
    std::optional<Estimate> estimate;
    std::optional<Seconds> even_routing;
  };
  struct Crossing {
    std::string stage;
    std::string link;
    double bytes = 0;
    double start = 0;
    double floor = 0;
  };
  struct Chain {
    std::string name;
    std::string from;
    std::string to;
    double deadline = never;
    Floors latency;
    std::optional<Measured> measured;
    std::optional<Forecast> tuned;
  };
  struct Clock {
    std::string stage;
    double period = 0;
    Floors double_buffered;
    Floors single_buffered;
  };
  struct Resource {
    enum class Kind : std::uint8_t { Processor, Memory, Link };
    std::string name;
    Kind kind = Kind::Processor;
    double load = 0;
    double cache_aware_load = 0;
  };
  struct Processor {
    std::string name;
    std::string device;
    Int devices = 1;
    Scheduling scheduling = Scheduling::Preemptive;
    double clock_share = 1;
    bool is_impossible = false;
    DemandPeak demand{};
    std::optional<double> demand_with_blocking;
  };

  std::string source;
  std::string name;
  bool rests_on_power = false;
  /// If it fails, the system is impossible.
  Check binding;
  Int placements = 0;
  bool is_double_buffered = true;
  std::vector<CreditKind> needed;
  std::vector<std::string> further_needs;
  std::vector<Stage> stages;
  std::vector<Crossing> crossings;
  std::vector<Chain> chains;
  std::vector<Clock> clocks;
  std::vector<Resource> resources;
  std::vector<Processor> processors;
  std::vector<Check> checks;
  double idle_watts = 0;
  double least_watts = 0;
  SystemPower power;
  Caveats caveats;
  std::vector<std::string> notes;
};

void describe(Fields& field, const SystemResult& result);

}  // namespace solbound
