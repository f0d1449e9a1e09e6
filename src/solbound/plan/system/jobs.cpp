#include "solbound/plan/system/jobs.h"

#include <algorithm>

namespace solbound {
namespace {

int memory_resource(const SystemSpec& spec, int memory) { return length(spec.processors) + memory; }
int link_resource(const SystemSpec& spec, int link) { return memory_resource(spec, length(spec.memories)) + 2 * link; }

int memory_of(const SystemSpec& spec, const SystemJob& job) {
  return job.processor >= 0 ? spec.processors[job.processor].memory : spec.stages[job.stage].memory;
}

/// Items overlap unless the file limits them, or the processor runs one at a time.
double most_in_flight(const SystemSpec& spec, const SystemStage& stage, int processor) {
  return processor < 0 || spec.processors[processor].scheduling == Scheduling::Concurrent ? stage.in_flight : 1;
}

SystemJob stage_job(const SystemSpec& spec, int position, const StageOption& option, const StageCost& cost) {
  const SystemStage& stage = spec.stages[position];
  SystemJob job{.stage = position, .processor = option.processor, .time = cost.time, .interval = cost.memory};
  if (const int memory = memory_of(spec, job); memory >= 0) {
    const double moving = (stage.link >= 0 ? stage.bytes : cost.bytes) / spec.memories[memory].bandwidth;
    job.uses.emplace_back(memory_resource(spec, memory), moving);
    job.time = std::max(job.time, moving);
    const double waiting = std::max(moving, cost.memory);
    job.is_memory_bound = waiting > cost.compute && (cost.compute > 0 || job.time == waiting);
    // A warm chip may wait for its caches alone.
    job.is_memory_bound |= cost.bottleneck == Bottleneck::Memory;
  }
  if (stage.link >= 0) {
    const SystemLink& link = spec.links[stage.link];
    job.uses.emplace_back(link_resource(spec, stage.link), stage.bytes / link.bandwidth);
    job.time = std::max(job.time, link.latency + (stage.bytes / link.bandwidth));
  }
  if (option.processor >= 0) {
    const double share = spec.clock_share(option.processor);
    const bool is_shared = spec.processors[option.processor].scheduling == Scheduling::Concurrent;
    job.time = std::max(job.time, cost.compute / share);
    job.interval = std::max(job.interval, cost.compute / share);
    job.arithmetic = is_shared ? cost.exclusive : cost.compute;
    const double held = option.fixed_time * spec.processors[option.processor].fixed_share;
    job.uses.emplace_back(option.processor, is_shared ? std::max(cost.exclusive / share, held) : job.time);
  }
  job.is_latency_bound = cost.bottleneck == Bottleneck::Latency && job.time == cost.time;
  job.is_link_bound = cost.links > job.interval;
  job.resident_bytes = option.resident_bytes;
  job.interval = std::max(job.interval, cost.links);
  job.interval = std::max(job.interval, job.time / most_in_flight(spec, stage, option.processor));
  return job;
}

/// The job that gives `taker` the output of a stage. An output crosses to a memory once, for all that need it there.
int supplier(const SystemSpec& spec, SystemJobs& jobs, int stage, const SystemJob& taker) {
  const int maker = jobs.position[stage];
  const std::array ends{memory_of(spec, jobs.all[maker]), memory_of(spec, taker)};
  const double bytes = spec.stages[stage].output_bytes.value_or(0);
  if (ends[0] < 0 || ends[1] < 0 || ends[0] == ends[1] || bytes == 0) return maker;
  const auto link = std::ranges::find_if(
      spec.links, [&](const SystemLink& each) { return std::ranges::is_permutation(each.ends, ends); });
  if (link == spec.links.end()) {
    jobs.unlinked = {stage, taker.stage};
    return maker;
  }
  const int position = static_cast<int>(link - spec.links.begin());
  auto crossing = std::ranges::find_if(
      jobs.all, [&](const SystemJob& each) { return each.stage == stage && each.link == position; });
  if (crossing == jobs.all.end()) {
    const double moving = bytes / link->bandwidth;
    crossing = jobs.all.insert(crossing, {.stage = stage,
                                          .link = position,
                                          .after = {maker},
                                          .clock = -1,
                                          .period = never,
                                          .time = link->latency + moving,
                                          .uses = {{link_resource(spec, position) + int{link->ends != ends}, moving}}});
  }
  // It crosses only as often as it is both made and used.
  crossing->period = std::min(crossing->period, std::max(taker.period, spec.stages[stage].period));
  if (taker.clock == spec.stages[stage].clock) crossing->clock = taker.clock;
  return static_cast<int>(crossing - jobs.all.begin());
}

/// A stage's own deadline runs from its inputs' arrival, so it says when the stage ends only if theirs are known.
void set_dues(const SystemSpec& spec, SystemJobs& jobs) {
  for (int k = 0; k < length(spec.stages); ++k) {
    SystemJob& job = jobs.all[jobs.position[k]];
    double ready = 0;
    for (const int each : job.after) {
      const SystemJob& input = jobs.all[each];
      if (job.clock != k) ready = std::max(ready, input.clock == job.clock ? input.due : never);
    }
    job.due = ready + spec.stages[k].deadline;
    if (!spec.is_double_buffered) job.due = std::min(job.due, job.period);
    for (const SystemChain& chain : spec.chains) {
      if (chain.to == k && chain.from == job.clock) job.due = std::min(job.due, chain.deadline);
    }
  }
  for (int k = length(jobs.all) - 1; k >= 0; --k) {
    for (const int each : jobs.all[k].after) {
      SystemJob& input = jobs.all[each];
      if (input.clock >= 0 && input.clock == jobs.all[k].clock) input.due = std::min(input.due, jobs.all[k].due);
    }
  }
}

/// Jobs that start no sooner than some head, and leave at least some tail to do, must fit on a resource between the
/// two.
LatencyFloor latency_of(const SystemSpec& spec, const SystemJobs& jobs, std::vector<int> members) {
  std::vector<double> head(jobs.all.size(), -never);
  std::vector<double> tail(jobs.all.size());
  LatencyFloor floor;
  for (const int k : members) {
    head[k] = 0;
    for (const int each : jobs.all[k].after) head[k] = std::max(head[k], head[each] + jobs.all[each].time);
    floor.path = std::max(floor.path, head[k] + jobs.all[k].time);
  }
  for (auto k = members.rbegin(); k != members.rend(); ++k) {
    for (const int each : jobs.all[*k].after) tail[each] = std::max(tail[each], tail[*k] + jobs.all[*k].time);
  }
  floor.time = floor.path;
  std::ranges::sort(members, std::greater(), [&](int k) { return tail[k]; });
  std::vector<double> busy;
  for (const int first : members) {
    busy.assign(count_resources(spec), 0);
    for (const int k : members) {
      if (head[k] < head[first]) continue;
      for (const auto& [resource, time] : jobs.all[k].uses)
        floor.time = std::max(floor.time, head[first] + (busy[resource] += time) + tail[k]);
    }
  }
  // The same sum in another order is no contention.
  if (floor.time < floor.path * (1 + 1e-12)) floor.time = floor.path;
  return floor;
}

}  // namespace

double SystemJob::use_of(int resource) const {
  const auto found = std::ranges::find(uses, resource, &std::pair<int, double>::first);
  return found == uses.end() ? 0 : found->second;
}

int count_resources(const SystemSpec& spec) { return link_resource(spec, length(spec.links)); }

SystemJobs make_jobs(const SystemSpec& spec, const StageChoices& choices, StageCost StageOption::* bound) {
  SystemJobs jobs;
  for (int k = 0; k < length(spec.stages); ++k) {
    const SystemStage& stage = spec.stages[k];
    SystemJob job{.stage = k, .time = never};
    if (choices[k] >= 0) {
      job = stage_job(spec, k, stage.options[choices[k]], stage.options[choices[k]].*bound);
    } else {
      job.interval = never;
      for (const StageOption& each : stage.options) {
        job.time = std::min(job.time, (each.*bound).time);
        job.interval = std::min(job.interval, (each.*bound).time / most_in_flight(spec, stage, each.processor));
      }
    }
    job.clock = stage.clock;
    job.period = stage.period;
    for (const int each : stage.after) job.after.push_back(supplier(spec, jobs, each, job));
    jobs.position.push_back(length(jobs.all));
    jobs.all.push_back(std::move(job));
  }
  set_dues(spec, jobs);
  return jobs;
}

LatencyFloor chain_latency(const SystemSpec& spec, const SystemJobs& jobs, const SystemChain& chain) {
  std::vector<int> members;
  for (int k = 0; k < length(jobs.all); ++k) {
    const auto takes_it = [&](const SystemJob& each) {
      return chain.members[each.stage] && std::ranges::count(each.after, k) > 0;
    };
    if (chain.members[jobs.all[k].stage] && (jobs.all[k].link < 0 || std::ranges::any_of(jobs.all, takes_it)))
      members.push_back(k);
  }
  return latency_of(spec, jobs, std::move(members));
}

LatencyFloor clock_latency(const SystemSpec& spec, const SystemJobs& jobs, int clock) {
  std::vector<int> members;
  for (int k = 0; k < length(jobs.all); ++k) {
    if (jobs.all[k].clock == clock) members.push_back(k);
  }
  return latency_of(spec, jobs, std::move(members));
}

}  // namespace solbound
