#include "solbound/plan/system/checks.h"

#include <algorithm>
#include <cmath>

namespace solbound {
namespace {

/// Power is convex in the clock, so it is least at the steady clock that just gets the arithmetic done.
double dynamic_watts(const SystemProcessor& processor, double load) {
  return processor.dynamic_watts * std::pow(load, processor.exponent);
}

/// By processor, the arithmetic of the jobs that `counts`, as a share of its time.
template <class Counts>
std::vector<double> arithmetic_loads(const SystemSpec& spec, const SystemJobs& jobs, Counts counts) {
  std::vector<double> loads(spec.processors.size());
  for (const SystemJob& job : jobs.all) {
    if (job.processor >= 0 && counts(job)) loads[job.processor] += job.arithmetic / job.period;
  }
  return loads;
}

/// The least factor on the periods of the jobs that `scales` at which the mean power is within `watts`.
template <class Scales>
double least_stretch(const SystemSpec& spec, const SystemJobs& jobs, double watts, Scales scales) {
  if (watts == never) return 0;
  const std::vector<double> own = arithmetic_loads(spec, jobs, scales);
  const std::vector<double> others = arithmetic_loads(spec, jobs, std::not_fn(scales));
  const double spare = watts - spec.idle_watts();
  double speed = never;
  for (int k = 0; k < length(own); ++k) {
    const SystemProcessor& each = spec.processors[k];
    if (own[k] > 0 && each.dynamic_watts > 0)
      speed = std::min(speed, std::pow(spare / each.dynamic_watts, 1 / each.exponent) / own[k]);
  }
  if (speed == never) return 0;
  // Newton's method on a convex function, from above: the speed is never too low, so the factor errs downward.
  for (int step = 0; step < 100; ++step) {
    double excess = -spare;
    double slope = 0;
    for (int k = 0; k < length(own); ++k) {
      const double load = others[k] + (own[k] * speed);
      const double drawn = dynamic_watts(spec.processors[k], load);
      excess += drawn;
      if (load > 0) slope += drawn * spec.processors[k].exponent * own[k] / load;
    }
    if (excess <= 1e-14 * spare) break;
    speed -= excess / slope;
    if (!(speed > 0)) return never;
  }
  return 1 / speed;
}

SystemCheck resource_check(const SystemSpec& spec, const SystemJobs& jobs, int resource) {
  double load = 0;
  double waiting = 0;
  double chained = 0;
  const SystemJob* user = nullptr;
  bool is_contended = false;
  for (const SystemJob& job : jobs.all) {
    const double share = job.use_of(resource) / job.period;
    if (share == 0) continue;
    load += share;
    waiting += job.is_memory_bound ? share : 0;
    chained += job.is_latency_bound ? share : 0;
    is_contended |= user != nullptr && (user->processor != job.processor || job.processor < 0);
    user = &job;
  }
  using enum SystemLimit;
  SystemLimit limit = Io;
  if (resource < length(spec.processors)) {
    limit = 2 * waiting > load && spec.processors[resource].scheduling != Scheduling::Concurrent ? Memory : Compute;
    if (2 * chained > load && spec.processors[resource].scheduling != Scheduling::Concurrent) limit = Latency;
  } else if (resource < length(spec.processors) + length(spec.memories)) {
    limit = is_contended ? Contention : Memory;
  }
  return {SystemTest::Load, resource, limit, load};
}

/// Of all the jobs, or of those of one clock.
std::vector<PeriodicWork> work_on(const SystemJobs& jobs, int resource, std::optional<int> clock = {}) {
  std::vector<PeriodicWork> works;
  for (const SystemJob& job : jobs.all) {
    if (job.use_of(resource) > 0 && job.clock == clock.value_or(job.clock))
      works.push_back({job.use_of(resource), job.period, job.due});
  }
  return works;
}

SystemCheck latency_check(SystemTest test, int subject, const LatencyFloor& floor, double allowed) {
  const bool is_contention = floor.time > floor.path && floor.path <= allowed;
  return {test, subject, is_contention ? SystemLimit::Contention : SystemLimit::Latency, floor.time / allowed, allowed};
}

}  // namespace

std::vector<SystemCheck> load_checks(const SystemSpec& spec, const SystemJobs& jobs) {
  using enum SystemLimit;
  std::vector<SystemCheck> checks;
  checks.reserve(count_resources(spec) + (3 * spec.stages.size()));
  for (int k = 0; k < count_resources(spec); ++k) checks.push_back(resource_check(spec, jobs, k));
  const auto add_power = [&](SystemTest test, SystemLimit limit, double watts) {
    const auto all = [](const SystemJob&) { return true; };
    if (watts < never) checks.push_back({test, 0, limit, least_stretch(spec, jobs, watts, all), watts});
  };
  add_power(SystemTest::Budget, Power, spec.power.budget_watts);
  add_power(SystemTest::Thermal, Thermal, spec.power.thermal_watts);
  for (int k = 0; k < length(spec.stages); ++k) {
    const SystemStage& stage = spec.stages[k];
    const SystemJob& job = jobs.all[jobs.position[k]];
    const SystemLimit on_processor = job.is_memory_bound ? Memory : Compute;
    const SystemLimit own =
        job.processor < 0 || job.is_link_bound ? Io : (job.is_latency_bound ? Latency : on_processor);
    checks.push_back({SystemTest::Rate, k, own, job.interval / stage.period, stage.period});
    // Room to spare makes nothing faster, so a capacity counts only once it is exceeded.
    const double capacity = job.processor < 0 ? never : spec.processors[job.processor].capacity;
    const double held = job.resident_bytes / capacity;
    checks.push_back({SystemTest::Capacity, k, Memory, held > 1 ? held : 0, capacity});
    if (stage.deadline < never)
      checks.push_back({SystemTest::Deadline, k, Latency, job.time / stage.deadline, stage.deadline});
    if (stage.clock == k && !spec.is_double_buffered)
      checks.push_back(latency_check(SystemTest::Buffer, k, clock_latency(spec, jobs, k), stage.period));
  }
  for (int k = 0; k < length(spec.chains); ++k) {
    const SystemChain& chain = spec.chains[k];
    if (chain.deadline < never)
      checks.push_back(latency_check(SystemTest::Chain, k, chain_latency(spec, jobs, chain), chain.deadline));
  }
  return checks;
}

DemandPeak demand_on(const SystemSpec& spec, const SystemJobs& jobs, int resource, bool blocking) {
  if (!spec.has_locked_clocks) return demand_peak(work_on(jobs, resource), blocking);
  // Offsets may keep the clocks out of each other's way, so only the jobs of one clock surely compete.
  DemandPeak highest;
  for (int clock = 0; clock < length(spec.stages); ++clock) {
    const DemandPeak peak = demand_peak(work_on(jobs, resource, clock), blocking);
    if (peak.ratio > highest.ratio) highest = peak;
  }
  return highest;
}

std::vector<SystemCheck> demand_checks(const SystemSpec& spec, const SystemJobs& jobs) {
  std::vector<SystemCheck> checks;
  for (int k = 0; k < count_resources(spec); ++k) {
    const auto add = [&](SystemTest test, const DemandPeak& peak) {
      checks.push_back({test, k, SystemLimit::Contention, peak.ratio, peak.window});
    };
    add(SystemTest::Demand, demand_on(spec, jobs, k));
    if (k < length(spec.processors) && spec.processors[k].scheduling == Scheduling::NonPreemptive)
      add(SystemTest::Gap, gap_peak(work_on(jobs, k)));
  }
  return checks;
}

double least_watts(const SystemSpec& spec, const SystemJobs& jobs) {
  const std::vector<double> loads = arithmetic_loads(spec, jobs, [](const SystemJob&) { return true; });
  double watts = spec.idle_watts();
  for (int k = 0; k < length(loads); ++k) watts += dynamic_watts(spec.processors[k], loads[k]);
  return watts;
}

double overlapped_period(const SystemSpec& spec, const SystemJobs& jobs, int clock) {
  const auto is_own = [&](const SystemJob& job) { return job.clock == clock; };
  const double watts = std::min(spec.power.budget_watts, spec.power.thermal_watts);
  double period = spec.stages[clock].period * least_stretch(spec, jobs, watts, is_own);
  std::vector<double> own(count_resources(spec));
  std::vector<double> others(own.size());
  for (const SystemJob& job : jobs.all) {
    if (is_own(job)) period = std::max(period, job.interval);
    // A crossing between two clocks may slow down with this one, so it is left out.
    for (const auto& [resource, time] : job.uses) {
      if (is_own(job)) own[resource] += time;
      if (!is_own(job) && job.clock >= 0) others[resource] += time / job.period;
    }
  }
  for (int k = 0; k < length(own); ++k) {
    if (own[k] > 0) period = std::max(period, others[k] < 1 ? own[k] / (1 - others[k]) : never);
  }
  return period;
}

}  // namespace solbound
