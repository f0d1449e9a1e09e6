#include "solbound/plan/system/evaluate.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "solbound/plan/system/needs.h"
#include "solbound/plan/system/tail.h"
#include "solbound/support/text.h"
#include "solbound/support/units.h"

namespace solbound {
namespace {

using TimeOf = std::function<double(const SystemJobs&)>;

class SystemEvaluator {
 public:
  SystemEvaluator(const SystemSpec& spec, const Caveats& caveats)
      : freest_(with_overlap(spec)),
        overlaps_(std::ranges::any_of(spec.processors, &SystemProcessor::may_overlap) &&
                  judge_system(spec).is_impossible()),
        spec_(overlaps_ ? freest_ : spec),
        verdict_(judge_system(spec_)),
        jobs_(verdict_.jobs),
        cold_(make_jobs(spec_, verdict_.choices, &StageOption::cache_aware)),
        result_{.name = spec.name, .caveats = caveats} {
    for (const SystemJob& job : jobs_.all) {
      double start = 0;
      for (const int earlier : job.after) start = std::max(start, starts_[earlier] + jobs_.all[earlier].time);
      starts_.push_back(start);
    }
  }

  SystemResult run() {
    add_resources();
    result_.rests_on_power = verdict_.rests_on_power;
    result_.binding = check(verdict_.binding);
    result_.placements = count_placements(spec_);
    result_.is_double_buffered = spec_.is_double_buffered;
    add_needs();
    for (int k = 0; k < length(spec_.stages); ++k) {
      result_.stages.push_back(stage(k));
      if (spec_.stages[k].clock == k) result_.clocks.push_back(clock(k));
    }
    for (int k = 0; k < length(jobs_.all); ++k) {
      if (jobs_.all[k].link >= 0) result_.crossings.push_back(crossing(k));
    }
    for (const SystemChain& each : spec_.chains) result_.chains.push_back(chain(each));
    for (int k = 0; k < length(spec_.processors); ++k) result_.processors.push_back(processor(k));
    for (int k = 0; k < length(verdict_.checks); ++k) {
      if (verdict_.checks[k].ratio > 0) result_.checks.push_back(check(k));
    }
    result_.idle_watts = spec_.idle_watts();
    result_.least_watts = least_watts(spec_, jobs_);
    result_.power = spec_.power;
    for (int k = 0; k < length(spec_.memories); ++k) warn_if_crowded(k);
    std::erase_if(result_.resources, [](const SystemResult::Resource& each) {
      return each.name.ends_with(" (back)") && each.cache_aware_load == 0;
    });
    return std::move(result_);
  }

 private:
  /// In the order in which the checks number them.
  void add_resources() {
    using enum SystemResult::Resource::Kind;
    const std::vector<SystemCheck> cold = load_checks(spec_, cold_);
    const auto add = [&](const std::string& name, SystemResult::Resource::Kind kind) {
      const std::size_t position = result_.resources.size();
      result_.resources.push_back({name, kind, verdict_.checks[position].ratio, cold[position].ratio});
    };
    for (const SystemProcessor& each : spec_.processors) add(each.name, Processor);
    for (const SystemMemory& each : spec_.memories) add(each.name, Memory);
    for (const SystemLink& each : spec_.links) {
      for (const char* way : {"", " (back)"}) add(each.name + way, Link);
    }
  }

  /// What it would take, of a system that is not ruled out.
  void add_needs() {
    std::vector<std::string> shared;
    for (const SystemProcessor& each : spec_.processors) {
      if (each.may_overlap()) shared.push_back(each.name);
    }
    const bool is_plain = verdict_.is_impossible() || passes_without_credits(spec_);
    const bool is_overlap_enough = !is_plain && !overlaps_ && !shared.empty() && passes_without_credits(freest_);
    if (!is_plain && !is_overlap_enough) result_.needed = credits_needed(spec_, verdict_.choices);
    if (!verdict_.is_impossible() && (overlaps_ || is_overlap_enough))
      result_.further_needs.push_back(text("work that overlaps on {}", joined(shared, " or ")));
  }

  /// Models may share weights or be loaded in turn, so their sum rules nothing out.
  void warn_if_crowded(int memory) {
    std::vector<std::string> names;
    double held = 0;
    double capacity = 0;
    for (const SystemJob& job : jobs_.all) {
      const SystemStage& stage = spec_.stages[job.stage];
      if (job.processor < 0 || spec_.processors[job.processor].memory != memory || job.resident_bytes == 0) continue;
      names.push_back(stage.name);
      held += job.resident_bytes;
      capacity = std::max(capacity, spec_.processors[job.processor].capacity);
    }
    if (names.size() < 2 || held <= capacity) return;
    result_.caveats.warnings.push_back(
        text("The models of stages '{}' hold {} together, and '{}' has {}. They must share weights or be loaded in "
             "turn, and no floor counts the loading.",
             joined(names, "', '"), size_text(held), spec_.memories[memory].name, size_text(capacity)));
  }

  std::string subject(const SystemCheck& check) const {
    using enum SystemTest;
    if (check.test == Budget || check.test == Thermal) return "power";
    if (check.test == Load || check.test == Demand || check.test == Gap) return result_.resources[check.subject].name;
    return check.test == Chain ? spec_.chains[check.subject].name : spec_.stages[check.subject].name;
  }

  SystemResult::Check check(int position) const {
    const SystemCheck& each = verdict_.checks[position];
    const bool is_power = each.test == SystemTest::Budget || each.test == SystemTest::Thermal;
    return {each, subject(each), is_power ? least_watts(spec_, jobs_) : each.ratio * each.allowed,
            verdict_.is_raised_by_power[position]};
  }

  /// Samples are held against a floor that needs neither a placement nor the power model.
  std::optional<SystemResult::Measured> measured(const std::string& what, const std::vector<Seconds>& samples,
                                                 double deadline, const TimeOf& time) {
    if (samples.empty()) return std::nullopt;
    const double floor = least_over_placements(without_power(freest_), time);
    const auto below = std::ranges::count_if(samples, [&](Seconds each) { return each.count() < floor * (1 - 1e-9); });
    const auto late =
        std::ranges::count_if(samples, [&](Seconds each) { return each.count() > deadline * (1 + 1e-9); });
    if (below > 0) {
      result_.caveats.warnings.push_back(
          text("{} of the {} samples of {} are below its floor of {}. Check how they were timed, "
               "and the figures in the file.",
               below, samples.size(), what, duration_text(floor)));
    }
    if (late > 0)
      result_.caveats.warnings.push_back(
          text("{} of the {} samples of {} miss its deadline.", late, samples.size(), what));
    return SystemResult::Measured{summarise_latency(samples), estimate_worst_case(samples), below, late};
  }

  SystemResult::Stage stage(int position) {
    const SystemStage& each = spec_.stages[position];
    const SystemJob& job = jobs_.all[jobs_.position[position]];
    const auto time = [&](const SystemJobs& jobs) { return jobs.all[jobs.position[position]].time; };
    const StageOption& option = each.options[verdict_.choices[position]];
    return {each.name,
            job.processor >= 0 ? spec_.processors[job.processor].name : "",
            each.link >= 0 ? spec_.links[each.link].name : "",
            each.period,
            each.deadline,
            starts_[jobs_.position[position]],
            job.time,
            time(cold_),
            measured(text("stage '{}'", each.name), each.samples, each.deadline, time),
            std::nullopt,
            option.estimate,
            option.even_routing};
  }

  SystemResult::Crossing crossing(int position) const {
    const SystemJob& job = jobs_.all[position];
    const SystemStage& sender = spec_.stages[job.stage];
    return {sender.name, spec_.links[job.link].name, sender.output_bytes.value_or(0), starts_[position], job.time};
  }

  SystemResult::Floors floors(const TimeOf& time) const {
    return {least_over_placements(freest_, time), time(jobs_), time(cold_)};
  }

  /// With each model at its tuned estimate, and other stages at their floors. Nothing unless a stage has one.
  std::optional<Forecast> estimate_of(const SystemChain& chain) const {
    Forecast found;
    bool has_estimate = false;
    for (Seconds Forecast::* end : {&Forecast::time, &Forecast::low, &Forecast::high}) {
      SystemSpec slower = spec_;
      for (int k = 0; k < length(slower.stages); ++k) {
        StageOption& option = slower.stages[k].options[verdict_.choices[k]];
        if (option.estimate) option.cache_aware.time = (option.estimate->tuned.*end).count();
        has_estimate |= option.estimate && chain.members[k];
      }
      found.*end =
          Seconds(chain_latency(slower, make_jobs(slower, verdict_.choices, &StageOption::cache_aware), chain).time);
    }
    return only_if(has_estimate && std::isfinite(found.high.count()), found);
  }

  SystemResult::Chain chain(const SystemChain& each) {
    const auto time = [&](const SystemJobs& jobs) { return chain_latency(spec_, jobs, each).time; };
    return {each.name,
            spec_.stages[each.from].name,
            spec_.stages[each.to].name,
            each.deadline,
            floors(time),
            measured(text("chain '{}'", each.name), each.samples, each.deadline, time),
            estimate_of(each)};
  }

  SystemResult::Clock clock(int position) const {
    const auto overlapped = [&](const SystemJobs& jobs) { return overlapped_period(spec_, jobs, position); };
    const auto in_turn = [&](const SystemJobs& jobs) {
      return std::max(overlapped(jobs), clock_latency(spec_, jobs, position).time);
    };
    return {spec_.stages[position].name, spec_.stages[position].period, floors(overlapped), floors(in_turn)};
  }

  SystemResult::Processor processor(int position) const {
    const SystemProcessor& each = spec_.processors[position];
    const bool blocks = each.scheduling == Scheduling::NonPreemptive;
    const auto fails_here = [&](const SystemCheck& check) {
      using enum SystemTest;
      return check.subject == position && (check.test == Load || check.test == Demand || check.test == Gap) &&
             check.fails();
    };
    return {each.name,
            each.device.name,
            each.devices,
            each.scheduling,
            spec_.clock_share(position),
            std::ranges::any_of(verdict_.checks, fails_here),
            demand_on(spec_, jobs_, position),
            blocks ? std::optional(demand_on(spec_, jobs_, position, true).ratio) : std::nullopt};
  }

  SystemSpec freest_;
  bool overlaps_;
  const SystemSpec& spec_;
  SystemVerdict verdict_;
  const SystemJobs& jobs_;
  SystemJobs cold_;
  SystemResult result_;
  /// By job.
  std::vector<double> starts_;
};

}  // namespace

SystemResult evaluate_system(const SystemSpec& spec, const Caveats& caveats) {
  return SystemEvaluator(spec, caveats).run();
}

}  // namespace solbound
