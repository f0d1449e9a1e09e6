#include "solbound/report/system.h"

#include <algorithm>
#include <cmath>

#include "solbound/plan/system/needs.h"
#include "solbound/plan/system/tail.h"
#include "solbound/report/latency_json.h"
#include "solbound/report/report.h"
#include "solbound/report/verdicts.h"
#include "solbound/support/text.h"
#include "solbound/support/units.h"

namespace solbound {
namespace {

template <class Named>
int position_named(const std::vector<Named>& all, const std::string& name) {
  const auto found = std::ranges::find(all, name, &Named::name);
  if (found == all.end()) fail("the system has nothing named '{}'", name);
  return static_cast<int>(found - all.begin());
}

Phases stretches_of(const Pass& workload) { return {{workload, workload}}; }

double result_bytes(const Pass& workload) {
  double bytes = 0;
  for (const Tensor& each : workload.program().tensors)
    bytes += each.role == Role::Output && each.updates == none ? each.type->bytes().real() : 0;
  return std::min(bytes, workload.graph().cost.written.real());
}
/// Only tokens leave it.
double result_bytes(const Generation& /*generation*/) { return 0; }

Json finite(double value) { return std::isfinite(value) ? Json(value) : Json(); }

class SystemWriter {
 public:
  /// Stages take turns where the file leaves that open, unless that cannot work.
  SystemWriter(const SystemSpec& spec, std::vector<std::string> warnings)
      : freest_(with_overlap(spec)),
        overlaps_(std::ranges::any_of(spec.processors, &SystemProcessor::may_overlap) &&
                  judge_system(spec).is_impossible()),
        spec_(overlaps_ ? freest_ : spec),
        verdict_(judge_system(spec_)),
        jobs_(verdict_.jobs),
        cold_(make_jobs(spec_, verdict_.choices, &StageOption::cache_aware)),
        warnings_(std::move(warnings)) {
    for (const SystemProcessor& each : spec.processors) resources_.emplace_back(each.name, "processor");
    for (const SystemMemory& each : spec.memories) resources_.emplace_back(each.name, "memory");
    for (const SystemLink& each : spec.links) {
      for (const char* way : {"", " (back)"}) resources_.emplace_back(each.name + way, "link");
    }
  }

  Json write(const std::string& source) {
    Json report{{"schema", report_schema},
                {"system", {{"source", source}, {"name", spec_.name}}},
                {"verdict", verdict_.is_impossible() ? "impossible" : "not ruled out"},
                {"rests_on_power_model", verdict_.rests_on_power},
                {"binding", check(verdict_.binding)},
                {"placements", count_placements(spec_)},
                {"buffering", spec_.is_double_buffered ? "double" : "single"}};
    add_needs(report);
    for (const char* key : {"stages", "crossings", "chains", "clocks", "resources", "processors", "checks"})
      report[key] = Json::array();
    for (int k = 0; k < length(spec_.stages); ++k) {
      report["stages"].push_back(stage(k));
      if (spec_.stages[k].clock == k) report["clocks"].push_back(clock(k));
    }
    for (const SystemJob& job : jobs_.all) {
      if (job.link >= 0) report["crossings"].push_back(crossing(job));
    }
    for (const SystemChain& each : spec_.chains) report["chains"].push_back(chain(each));
    const std::vector<SystemCheck> cold = load_checks(spec_, cold_);
    for (int k = 0; k < length(resources_); ++k) {
      if (resources_[k].first.ends_with(" (back)") && cold[k].ratio == 0) continue;
      report["resources"].push_back({{"name", resources_[k].first},
                                     {"kind", resources_[k].second},
                                     {"load", verdict_.checks[k].ratio},
                                     {"cache_aware_load", cold[k].ratio}});
    }
    for (int k = 0; k < length(spec_.processors); ++k) report["processors"].push_back(processor(k));
    for (int k = 0; k < length(verdict_.checks); ++k) {
      if (verdict_.checks[k].ratio > 0) report["checks"].push_back(check(k));
    }
    report["power"] = {{"idle_watts", spec_.idle_watts()},
                       {"least_watts", least_watts(spec_, jobs_)},
                       {"budget_watts", finite(spec_.power.budget_watts)},
                       {"thermal_watts", finite(spec_.power.thermal_watts)}};
    for (int k = 0; k < length(spec_.memories); ++k) warn_if_crowded(k);
    report["warnings"] = warnings_;
    return report;
  }

 private:
  /// What it would take, of a system that is not ruled out.
  void add_needs(Json& report) const {
    std::vector<std::string> shared;
    for (const SystemProcessor& each : spec_.processors) {
      if (each.may_overlap()) shared.push_back(each.name);
    }
    const bool is_plain = verdict_.is_impossible() || passes_without_credits(spec_);
    const bool is_overlap_enough = !is_plain && !overlaps_ && !shared.empty() && passes_without_credits(freest_);
    set_needs(report,
              is_plain || is_overlap_enough ? std::vector<CreditKind>{} : credits_needed(spec_, verdict_.choices));
    if (!verdict_.is_impossible() && (overlaps_ || is_overlap_enough))
      report["needs"].push_back(text("work that overlaps on {}", joined(shared, " or ")));
  }

  /// Models may share weights or be loaded in turn, so their sum rules nothing out.
  void warn_if_crowded(int memory) {
    std::vector<std::string> names;
    double held = 0;
    double capacity = 0;
    for (const SystemJob& job : jobs_.all) {
      const SystemStage& stage = spec_.stages[job.stage];
      if (job.processor < 0 || spec_.processors[job.processor].memory != memory || stage.resident_bytes == 0) continue;
      names.push_back(stage.name);
      held += stage.resident_bytes;
      capacity = std::max(capacity, spec_.processors[job.processor].capacity);
    }
    if (names.size() < 2 || held <= capacity) return;
    warnings_.push_back(
        text("The models of stages '{}' hold {} together, and '{}' has {}. They must share weights or be loaded in "
             "turn, and no floor counts the loading.",
             joined(names, "', '"), size_text(held), spec_.memories[memory].name, size_text(capacity)));
  }

  std::string subject(const SystemCheck& check) const {
    using enum SystemTest;
    if (check.test == Budget || check.test == Thermal) return "power";
    if (check.test == Load || check.test == Demand || check.test == Gap) return resources_[check.subject].first;
    return check.test == Chain ? spec_.chains[check.subject].name : spec_.stages[check.subject].name;
  }

  Json check(int position) const {
    const SystemCheck& each = verdict_.checks[position];
    const bool is_power = each.test == SystemTest::Budget || each.test == SystemTest::Thermal;
    return {{"test", system_test_names[static_cast<std::size_t>(each.test)]},
            {"subject", subject(each)},
            {"limit", system_limit_names[static_cast<std::size_t>(each.limit)]},
            {"ratio", each.ratio},
            {"needed", is_power ? least_watts(spec_, jobs_) : each.ratio * each.allowed},
            {"allowed", each.allowed},
            {"fails", each.fails()},
            {"rests_on_power_model", static_cast<bool>(verdict_.is_raised_by_power[position])}};
  }

  /// Samples are held against a floor that needs neither a placement nor the power model.
  Json measured(const std::string& what, const std::vector<Seconds>& samples, double deadline,
                const std::function<double(const SystemJobs&)>& time) {
    if (samples.empty()) return nullptr;
    const double floor = least_over_placements(without_power(freest_), time);
    Json fields = latency_json(summarise_latency(samples));
    const std::optional<Seconds> worst = estimate_worst_case(samples);
    const auto below = std::ranges::count_if(samples, [&](Seconds each) { return each.count() < floor * (1 - 1e-9); });
    const auto late =
        std::ranges::count_if(samples, [&](Seconds each) { return each.count() > deadline * (1 + 1e-9); });
    fields["worst_case_estimate_seconds"] = worst ? Json(worst->count()) : Json();
    fields["below_floor"] = below;
    fields["late"] = late;
    if (below > 0) {
      warnings_.push_back(
          text("{} of the {} samples of {} are below its floor of {}. Check how they were timed, "
               "and the figures in the file.",
               below, samples.size(), what, duration_text(floor)));
    }
    if (late > 0)
      warnings_.push_back(text("{} of the {} samples of {} miss its deadline.", late, samples.size(), what));
    return fields;
  }

  Json stage(int position) {
    const SystemStage& each = spec_.stages[position];
    const SystemJob& job = jobs_.all[jobs_.position[position]];
    const auto time = [&](const SystemJobs& jobs) { return jobs.all[jobs.position[position]].time; };
    return {{"name", each.name},
            {"processor", job.processor >= 0 ? Json(spec_.processors[job.processor].name) : Json()},
            {"link", each.link >= 0 ? Json(spec_.links[each.link].name) : Json()},
            {"period_seconds", each.period},
            {"deadline_seconds", finite(each.deadline)},
            {"floor_seconds", job.time},
            {"cache_aware_seconds", time(cold_)},
            {"measured", measured(text("stage '{}'", each.name), each.samples, each.deadline, time)}};
  }

  Json crossing(const SystemJob& job) const {
    return {{"stage", spec_.stages[job.stage].name},
            {"link", spec_.links[job.link].name},
            {"bytes", spec_.stages[job.stage].output_bytes.value_or(0)},
            {"floor_seconds", job.time}};
  }

  Json floors(const std::function<double(const SystemJobs&)>& time) const {
    return {{"floor_seconds", finite(least_over_placements(freest_, time))},
            {"placed_seconds", finite(time(jobs_))},
            {"cache_aware_seconds", finite(time(cold_))}};
  }

  Json chain(const SystemChain& each) {
    const auto time = [&](const SystemJobs& jobs) { return chain_latency(spec_, jobs, each).time; };
    return {{"name", each.name},
            {"from", spec_.stages[each.from].name},
            {"to", spec_.stages[each.to].name},
            {"deadline_seconds", finite(each.deadline)},
            {"latency", floors(time)},
            {"measured", measured(text("chain '{}'", each.name), each.samples, each.deadline, time)}};
  }

  Json clock(int position) const {
    const auto overlapped = [&](const SystemJobs& jobs) { return overlapped_period(spec_, jobs, position); };
    const auto in_turn = [&](const SystemJobs& jobs) {
      return std::max(overlapped(jobs), clock_latency(spec_, jobs, position).time);
    };
    return {{"stage", spec_.stages[position].name},
            {"period_seconds", spec_.stages[position].period},
            {"double_buffered", floors(overlapped)},
            {"single_buffered", floors(in_turn)}};
  }

  Json processor(int position) const {
    const SystemProcessor& each = spec_.processors[position];
    const DemandPeak demand = demand_on(spec_, jobs_, position);
    const bool blocks = each.scheduling == Scheduling::NonPreemptive;
    const auto fails_here = [&](const SystemCheck& check) {
      using enum SystemTest;
      return check.subject == position && (check.test == Load || check.test == Demand || check.test == Gap) &&
             check.fails();
    };
    return {{"name", each.name},
            {"device", each.device.name},
            {"scheduling", scheduling_names[static_cast<std::size_t>(each.scheduling)]},
            {"clock_share", spec_.clock_share(position)},
            {"edf",
             {{"verdict", std::ranges::any_of(verdict_.checks, fails_here) ? "impossible" : "not ruled out"},
              {"demand", demand.ratio},
              {"window_seconds", demand.window},
              {"complete", demand.is_complete},
              {"demand_with_blocking", blocks ? Json(demand_on(spec_, jobs_, position, true).ratio) : Json()}}}};
  }

  SystemSpec freest_;
  bool overlaps_;
  const SystemSpec& spec_;
  SystemVerdict verdict_;
  const SystemJobs& jobs_;
  SystemJobs cold_;
  std::vector<std::string> warnings_;
  /// Names and kinds.
  std::vector<std::pair<std::string, std::string>> resources_;
};

/// What the form of the file leaves unsaid.
std::vector<Assumption> system_assumptions(const SystemSpec& spec) {
  std::vector<Assumption> found;
  if (std::min(spec.power.budget_watts, spec.power.thermal_watts) < never)
    found.push_back({"Power is static + dynamic x (f/f0)^exponent, with the figures in the file.", true});
  found.push_back({"Waiting for a later stage's own rate, switching between stages and launching kernels are free."});
  return found;
}

}  // namespace

SystemReport::SystemReport(std::string_view json_text, const std::vector<std::string>& settings)
    : spec_(read_system(json_text, settings)), assumptions_(system_assumptions(spec_)) {
  count_placements(spec_);
  const auto draws = [](const SystemProcessor& each) { return each.dynamic_watts > 0; };
  if (std::min(spec_.power.budget_watts, spec_.power.thermal_watts) < never &&
      std::ranges::none_of(spec_.processors, draws))
    warnings_.emplace_back("No processor states power.dynamic, so the power limits rule out nothing.");
}

void SystemReport::set_device(const std::string& processor, const Device& device) {
  const int position = position_named(spec_.processors, processor);
  spec_.set_device(position, device);
  for (const SystemStage& stage : spec_.stages) {
    if (!stage.dtype || std::ranges::count(stage.options, position, &StageOption::processor) == 0) continue;
    Work work;
    work.add({Work::Kind::Product, *stage.dtype, 1});
    for (const Assumption& each : rate_assumptions(device, work, stage.policy)) assume(each);
  }
}

void SystemReport::assume(const Assumption& assumption) {
  if (std::ranges::count(assumptions_, assumption.text, &Assumption::text) == 0) assumptions_.push_back(assumption);
}

template <class Subject>
void SystemReport::set_model(const std::string& stage, const Subject& subject) {
  SystemStage& own = spec_.stages[position_named(spec_.stages, stage)];
  if (!own.output_bytes) own.output_bytes = result_bytes(subject);
  const Phases passes = stretches_of(subject);
  own.resident_bytes = least_resident_bytes(passes).real();
  std::vector<const Pass*> forms;
  for (const Phase& each : passes) forms.push_back(&each.last);
  for (StageOption& option : own.options) {
    const Device& device = spec_.processors[option.processor].device;
    const auto [report, bounds] = analysis_of(subject, stage, device, own.policy);
    option = price_model(option.processor, device, own.policy, bounds, forms);
    for (const Json& each : report["assumptions"]) assume({each["text"], each["errs"] == "upward"});
    for (const Json& each : report["warnings"]) {
      const std::string sentence = text("stage '{}': {}", stage, each.get<std::string>());
      if (std::ranges::count(warnings_, sentence) == 0) warnings_.push_back(sentence);
    }
  }
}

template void SystemReport::set_model(const std::string&, const Pass&);
template void SystemReport::set_model(const std::string&, const Generation&);

void SystemReport::set_samples(const std::string& name, bool is_chain, const std::vector<double>& seconds) {
  (is_chain ? spec_.chains[position_named(spec_.chains, name)].samples
            : spec_.stages[position_named(spec_.stages, name)].samples) =
      std::vector<Seconds>(seconds.begin(), seconds.end());
}

std::string SystemReport::json(const std::string& source) const {
  Json report = SystemWriter(spec_, warnings_).write(source);
  for (const Assumption& each : assumptions_) report["assumptions"].push_back(assumption_json(each));
  return dumped(report);
}

}  // namespace solbound
