#include "solbound/trace/serving.h"

#include <algorithm>
#include <charconv>
#include <cmath>

namespace solbound {
namespace {

/// Sums and products of a few such numbers stay exact enough in a double.
constexpr Int largest_total = Int{1} << 48;

/// Takes `word` and the number after it off the front. False, with nothing taken, if they are not there.
bool take_number(std::string_view& rest, std::string_view word, Int& number) {
  if (!rest.starts_with(word)) return false;
  Int value = 0;
  const auto [end, error] = std::from_chars(rest.data() + word.size(), rest.data() + rest.size(), value);
  if (error != std::errc{} || value < 0 || value > largest_total) return false;
  rest.remove_prefix(end - rest.data());
  number = value;
  return true;
}

std::optional<RequestTotals> totals_after(std::string_view annotation, std::string_view phase) {
  std::string_view rest = annotation.substr(std::min(annotation.find(phase), annotation.size()));
  RequestTotals totals;
  if (!take_number(rest, phase, totals.count)) return {};
  if (take_number(rest, "(sq", totals.queries)) {
    take_number(rest, "sk", totals.keys);
    take_number(rest, "sqsq", totals.squared_queries);
    take_number(rest, "sqsk", totals.queries_times_keys);
  } else if (take_number(rest, "(", totals.queries)) {
    take_number(rest, "_", totals.squared_queries);
  }
  const bool is_possible = totals.count <= totals.queries && (totals.count > 0 || totals.queries == 0);
  return rest.starts_with(')') && is_possible ? std::optional(totals) : std::nullopt;
}

std::optional<ServingStep> parse_sglang_step(std::string_view rest) {
  ServingStep step;
  if (take_number(rest, "step[DECODE bs=", step.generation.count)) {
    step.generation.queries = step.generation.count;
    return step;
  }
  RequestTotals& context = step.context;
  const bool has_sizes =
      take_number(rest, "step[EXTEND bs=", context.count) && take_number(rest, " toks=", context.queries);
  return has_sizes && context.count > 0 && context.count <= context.queries ? std::optional(step) : std::nullopt;
}

Int whole(double value) { return static_cast<Int>(std::max(value, 0.0) + 1e-9); }

}  // namespace

std::optional<ServingStep> parse_serving_step(std::string_view annotation) {
  if (!annotation.starts_with("execute_")) return parse_sglang_step(annotation);
  const auto context = totals_after(annotation, "_context_");
  const auto generation = totals_after(annotation, "_generation_");
  return context && generation ? std::optional(ServingStep{*context, *generation}) : std::nullopt;
}

std::vector<NameId> serving_steps_around(const Trace& trace) {
  std::vector<NameId> steps;
  steps.reserve(trace.host.size());
  for (const HostEvent& event : trace.host) {
    NameId step = event.parent == none ? none : steps[event.parent];
    if (event.kind == HostEvent::Kind::Annotation) {
      const std::optional<ServingStep> own = parse_serving_step(trace.names[event.name]);
      if (own && (step == none || own->states_keys())) step = event.name;
    }
    steps.push_back(step);
  }
  return steps;
}

// One long request and equal others can match both the sum of the lengths and that of their squares.
std::vector<RequestGroup> request_groups(const RequestTotals& totals) {
  if (totals.count == 0) return {};
  const auto count = static_cast<double>(totals.count);
  const auto queries = static_cast<double>(totals.queries);
  const double mean = queries / count;
  const double squares = std::max(static_cast<double>(totals.squared_queries), queries * mean);
  const double cached = std::max(static_cast<double>(totals.keys) - queries, 0.0);
  // Each cached key meets at least one query.
  const double cached_pairs = std::max(static_cast<double>(totals.queries_times_keys) - squares, cached);
  const auto group = [](Int members, double own, double earlier) {
    return RequestGroup{members, whole(own), whole(own) + whole(earlier)};
  };
  const double excess = std::sqrt((squares - (queries * mean)) * (count - 1) / count);
  const double longest = std::min(mean + excess, queries - (count - 1));
  if (longest < mean + 1) return {group(totals.count, mean, std::min(cached, cached_pairs / mean) / count)};
  const double other = (queries - longest) / (count - 1);
  const double of_longest = std::clamp((cached_pairs - (other * cached)) / (longest - other), 0.0, cached);
  const double of_others = std::min(cached - of_longest, (cached_pairs - (longest * of_longest)) / other);
  return {group(1, longest, of_longest), group(totals.count - 1, other, of_others / (count - 1))};
}

}  // namespace solbound
