#include "solbound/plan/serving/serving.h"

#include <algorithm>
#include <cmath>

#include "solbound/parallel/usual_layouts.h"
#include "solbound/support/text.h"
#include "solbound/support/units.h"

namespace solbound {
namespace {

/// For each engine, where no memory sets a limit.
constexpr double most_usual_sequences = 4096;

std::optional<Int> on_all(const DevicePool& pool, std::optional<double> each) {
  return each ? std::optional(static_cast<Int>(std::min(*each * pool.engines(), 0x1p53))) : std::nullopt;
}

Deployment deploy(ServedModel& model, const Device& device, const ParallelLayout& layout, const ServingOptions& options,
                  std::optional<Int> also) {
  const DevicePool pool(model, device, options.policy, layout);
  std::optional<DevicePool> prompts;
  if (options.prompts) prompts.emplace(model, device, options.policy, read_parallel_layout(*options.prompts, device));
  const SteadyState server(model.mix, pool, prompts ? &*prompts : nullptr);
  Deployment found{device.name,
                   device.title,
                   layout,
                   prompts ? std::optional(prompts->layout()) : std::nullopt,
                   std::nullopt,
                   on_all(pool, pool.most_sequences()),
                   on_all(pool, pool.likely_sequences()),
                   pool.borrowed_from(),
                   !prompts || prompts->holds_prompt()};
  std::vector<Int> counts = concurrencies(pool, options);
  if (also && std::ranges::count(counts, *also) == 0) counts.insert(std::ranges::upper_bound(counts, *also), *also);
  for (const Int count : counts) {
    const auto all = static_cast<double>(count);
    const bool fits = count <= found.most_sequences && found.holds_prompt;
    found.points.push_back({count, only_if(found.most_sequences.has_value(), fits), server.floors(all),
                            bounded_estimate(server, all), pool.held(std::ceil(all / pool.engines()))});
  }
  return found;
}

void add_caveats(ServingPlan& plan, const ServedModel& model, const Device& device) {
  if (!plan.deployment) return;
  const Deployment& found = *plan.deployment;
  if (found.layout.devices() > 1)
    plan.caveats.assumptions = join(layout_assumptions(found.layout, device), plan.caveats.assumptions);
  for (const ParallelLayout& each : {found.layout, found.prompts.value_or(found.layout)})
    plan.caveats.warn(split_warnings(model.prefill.small.memory(), each));
  const DeviceMemory& held = found.points.front().memory;
  if (found.most_sequences == 0) {
    plan.caveats.warn({text("The model cannot fit {} x {} in this layout, even with one sequence.",
                            found.layout.devices(), device.name)});
  } else if (!found.holds_prompt) {
    plan.caveats.warn({"The pool for prompts cannot hold the model and one prompt; raise --prefill-devices."});
  } else if (found.likely_sequences == 0) {
    plan.caveats.warn(
        {text("As engines lay it out, one sequence likely does not fit: a device would hold {} of weights and {} of "
              "activations, and engines use {} of its memory.",
              size_text(held.weights), size_text(held.activations), size_text(held.capacity.value_or(0)))});
  } else if (found.likely_sequences && found.points.back().concurrency > *found.likely_sequences) {
    plan.caveats.warn(
        {text("Engines likely hold {} sequences. Beyond that, the estimate has the others wait for their first token.",
              *found.likely_sequences)});
  }
}

/// The cheapest tokens first, then the most for each device, and then what is only not ruled out.
auto rank(const ServingChoice& choice) {
  const double per_device = choice.best ? choice.best->per_device() : 0;
  const double fastest = choice.frontier.empty() ? infinity : choice.frontier[0].pace.per_token.count();
  return std::tuple(!choice.best, !choice.price, -per_device / choice.price.value_or(1), !choice.least_devices,
                    fastest);
}

}  // namespace

bool ServingOptions::is_met_by(const Pace& pace) const {
  return pace.first_token <= first_token_target.value_or(pace.first_token) &&
         pace.per_token <= per_token_target.value_or(pace.per_token);
}

std::vector<Int> concurrencies(const DevicePool& pool, const ServingOptions& options) {
  if (!options.concurrency.empty()) return options.concurrency;
  const double each = std::min(pool.likely_sequences().value_or(infinity), most_usual_sequences);
  const Int most = std::max<Int>(on_all(pool, each).value_or(1), 1);
  std::vector<Int> counts;
  for (Int count = 1; count < most; count *= 2) counts.push_back(count);
  counts.push_back(most);
  return counts;
}

std::optional<EstimatedPace> bounded_estimate(const SteadyState& server, double concurrency) {
  std::optional<EstimatedPace> found = server.estimate(concurrency);
  if (!found) return found;
  const Pace floor = server.floors(concurrency).even_routing;
  const Seconds per_token = server.floors(std::max(found->batch, 1.0)).even_routing.per_token;
  for (Pace* each : {&found->likely, &found->fast, &found->slow}) {
    *each = {std::max(each->first_token, floor.first_token), std::max(each->per_token, per_token),
             std::min(each->tokens_per_second, floor.tokens_per_second)};
  }
  return found;
}

ServingPlan plan_serving(ServedModel& model, const std::vector<Device>& devices, const ServingOptions& options) {
  ServingPlan plan{model.summary, model.mix, options, model.prefill.small.pass().experts().has_value()};
  plan.caveats = model.caveats;
  const bool searches =
      devices.size() > 1 ||
      (!options.sharing.names_layout() && (options.sharing.devices || options.most_devices || options.has_targets()));
  if (searches && options.prompts) fail("a search has no separate pool for prompts; give one device and --parallel");
  if (!searches) {
    plan.deployment =
        deploy(model, devices[0], read_parallel_layout(options.sharing, devices[0]), options, std::nullopt);
    plan.deployment->price = options.prices.at(0);
    add_caveats(plan, model, devices[0]);
    return plan;
  }
  std::vector<ServingChoice>& choices = plan.search.emplace();
  for (const std::size_t k : linked_devices(devices, options.sharing, plan.caveats))
    choices.emplace_back(search_layouts(model, devices[k], options)).price = options.prices.at(k);
  std::ranges::stable_sort(choices, {}, rank);
  const auto is_held_back = [&](const Device& each) {
    return options.sharing.most_linked(each) < options.most_searched();
  };
  if (const auto held_back = std::ranges::count_if(devices, is_held_back);
      held_back > 0 && !options.sharing.devices && !options.sharing.names_layout()) {
    const bool has_answer = choices[0].best.has_value();
    plan.caveats.assume(
        {{.text = text(
              "Devices that state no interconnect are tried only singly, and beside --node those with no network only "
              "within one ({} here); give --interconnect or --network for more.",
              held_back),
          .is_warning = !has_answer}});
  }
  const ServingChoice& first = choices[0];
  const Device& device = *std::ranges::find(devices, first.name, &Device::name);
  if (first.frontier.empty()) {
    if (first.least_devices && has_estimate_terms(device))
      plan.caveats.warn({"In every layout that was tried, engines likely lack the memory for so many requests."});
    return plan;
  }
  const OperatingPoint point = first.best.value_or(first.frontier[0]);
  plan.deployment = deploy(model, device, point.layout, options, point.concurrency);
  plan.deployment->price = first.price;
  add_caveats(plan, model, device);
  return plan;
}

}  // namespace solbound
