#include "solbound/trace/steps.h"

#include <algorithm>

namespace solbound {

std::vector<TracedStep> find_steps(const Trace& trace) {
  std::vector<TracedStep> steps = trace.steps;
  if (steps.empty()) {
    for (const HostEvent& event : trace.host) {
      const std::string& name = trace.names[event.name];
      if (name.starts_with("ProfilerStep")) steps.push_back({event.span, name});
    }
  }
  const auto start = [](const TracedStep& step) { return step.span.start; };
  std::ranges::sort(steps, {}, start);
  const std::vector<TracedStep> on_host = steps;
  for (const DeviceEvent& event : trace.device) {
    if (event.launch == none) continue;
    const Nanoseconds launched = trace.host[event.launch].span.start;
    const auto after = std::ranges::upper_bound(on_host, launched, {}, start) - on_host.begin();
    if (after == 0 || launched > on_host[after - 1].span.end) continue;
    steps[after - 1].span.end = std::max(steps[after - 1].span.end, event.span.end);
  }
  Nanoseconds previous = 0;
  for (TracedStep& step : steps) {
    step.span = {std::max(step.span.start, previous), std::max(step.span.end, previous)};
    previous = step.span.end;
  }
  return steps;
}

}  // namespace solbound
