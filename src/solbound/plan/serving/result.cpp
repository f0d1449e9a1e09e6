// The JSON of `serving`.
#include "solbound/plan/serving/serving.h"

namespace solbound {
namespace {

void describe_yield(Fields& field, const Pace& pace, Int devices, std::optional<double> price) {
  const double per_device = pace.tokens_per_second / static_cast<double>(devices);
  field("tokens_per_second_per_device", per_device, "The throughput over all the devices");
  field("dollars_per_million_tokens", price ? quotient(*price / 3600 * 1e6, per_device) : std::nullopt,
        "The devices' price for a million generated tokens. Null without a price.");
}

void describe_operating_point(Fields& field, const OperatingPoint& point, const ServingChoice& choice,
                              const ServingOptions& options) {
  field.share("operating_point");
  field("devices", point.layout.devices(), "Their number");
  field("parallel", point.layout.written(), "As --parallel takes it");
  field("concurrency", point.concurrency, "The requests that are under way at once");
  describe(field, point.pace);
  describe_yield(field, point.pace, point.layout.devices(), choice.price);
  field("likely_meets_targets", options.is_met_by(point.pace), "Whether the estimate is within the targets");
}

void describe_point(Fields& field, const ServingPoint& point, const ServingPlan& plan, const Deployment& deployment) {
  const Int devices = deployment.layout.devices() + (deployment.prompts ? deployment.prompts->devices() : 0);
  const auto pace = [&](std::string_view key, const std::optional<Pace>& own, std::string_view meaning) {
    field.record(key, own, meaning, [&](const Pace& each) {
      field.share("pace");
      describe(field, each);
    });
  };
  const ServingOptions& options = plan.options;
  field("concurrency", point.concurrency, "The requests that are under way at once");
  field("fits", point.fits, "Whether any implementation can hold them all. Null without a capacity.");
  pace("floor", point.floors.floor, "From cold chips, with all of them decoding together and the fewest experts");
  field("bottleneck", word(point.floors.bottleneck, bottleneck_names), "What limits the floor of a decode step");
  pace("hard_floor", point.floors.hard_floor, "For any measurement, with any scheduler");
  pace("even_routing", only_if(plan.has_experts, point.floors.even_routing),
       "The floor if tokens pick their experts evenly. Null without experts.");
  field.record("estimate", point.estimate,
               "What a good engine reaches, which is no bound. Null without terms, or if no sequence likely fits.",
               [&](const EstimatedPace& each) {
                 describe(field, each.likely);
                 describe_yield(field, each.likely, devices, deployment.price);
                 field("batch", each.batch, "The sequences that decode at once, in the mean");
                 pace("fast", each.fast, "One end of its range");
                 pace("slow", each.slow, "The other");
               });
  field("held_memory", point.memory, "Of the fullest device that decodes, as engines hold it");
  field("ruled_out",
        only_if(options.has_targets(), !options.is_met_by(point.floors.hard_floor) || deployment.most_sequences == 0 ||
                                           !deployment.holds_prompt),
        "Whether the hard floor misses a target, or the model cannot fit. Null without targets.");
  field(
      "likely_meets_targets",
      only_if(options.has_targets(), point.estimate && options.is_met_by(point.estimate->likely) &&
                                         point.concurrency <= deployment.likely_sequences.value_or(point.concurrency)),
      "Whether engines likely hold them all, and the estimate is within the targets. Null without any.");
}

}  // namespace

void describe(Fields& field, const ServingPlan& plan) {
  const Deployment shown = plan.deployment.value_or(Deployment{});
  const auto layout = [&](const ParallelLayout& each) {
    field.share("serving_layout");
    describe(field, each);
    field("parallel", each.written(), "As --parallel takes it");
  };
  field.version();
  field("workload", plan.workload, "The model");
  field("requests", plan.mix, "What it is asked for");
  field.record("targets", "For the mean request", [&] {
    field("first_token_seconds", plan.options.first_token_target, "The longest time to the first token, if given");
    field("seconds_per_token", plan.options.per_token_target, "The longest time for each further token, if given");
  });
  describe_policy(field, plan.options.policy);
  field.record("deployment", plan.deployment,
               "What the points are of; of a search, the best. Null if nothing likely fits.",
               [&](const Deployment& each) {
                 describe_names(field, each.name, each.title);
                 field.record("layout", "Of the devices that decode", [&] { layout(each.layout); });
                 field.record("prefill_layout", each.prompts,
                              "Of those that take the prompts. Null if they are the same.", layout);
                 field("price", each.price, "Dollars for an hour of one device");
                 field("borrowed_from", each.borrowed_from,
                       "The device whose fitted terms the estimate uses, if that is another");
               });
  field("most_sequences", shown.most_sequences,
        "Of the mean length, the most that any implementation holds. Null without a capacity.");
  field("likely_sequences", shown.likely_sequences, "The most that engines hold");
  field.list("points", shown.points, "By concurrency",
             [&](const ServingPoint& point) { describe_point(field, point, plan, shown); });
  field.list("search", plan.search.value_or(std::vector<ServingChoice>{}),
             "By device, the best first. Empty if the device and the layout were given.",
             [&](const ServingChoice& choice) {
               const auto point = [&](const OperatingPoint& each) {
                 describe_operating_point(field, each, choice, plan.options);
               };
               describe_names(field, choice.name, choice.title);
               field("price", choice.price, "Dollars for an hour of one device");
               field("least_devices", choice.least_devices,
                     "The fewest on which a layout that was tried is not ruled out. Null if all are.");
               field.record("best", choice.best, "The most throughput for each device whose estimate meets the targets",
                            point);
               field.list("frontier", choice.frontier,
                          "The estimates that no other beats in both that and the time for each token", point);
             });
  describe(field, plan.caveats);
}

}  // namespace solbound
