#include "solbound/diagnose/gap/window.h"

#include <algorithm>
#include <limits>

#include "solbound/support/text.h"
#include "solbound/trace/totals.h"

namespace solbound {
namespace {

TimeSpan whole_file(const Trace& trace, int device) {
  TimeSpan all{std::numeric_limits<double>::max(), std::numeric_limits<double>::lowest()};
  const auto include = [&](TimeSpan span) { all = {std::min(all.start, span.start), std::max(all.end, span.end)}; };
  for (const DeviceEvent& event : trace.device) {
    if (event.device == device) include(event.span);
  }
  // Python calls reach into the profiler's own start and stop.
  for (const HostEvent& event : trace.host) {
    if (event.kind != HostEvent::Kind::Function) include(event.span);
  }
  return all.start <= all.end ? all : TimeSpan{};
}

int position_of_step(const std::vector<TracedStep>& steps, std::string_view wanted) {
  for (int k = 0; k < length(steps); ++k) {
    if (wanted == steps[k].name || wanted == std::to_string(k + 1)) return k;
  }
  if (steps.empty()) fail("the trace marks no steps, so --step {} names none; leave it out", wanted);
  fail("the trace has no step '{}'; --step takes a position from 1 to {}, a name such as '{}', or 'all'", wanted,
       steps.size(), steps.back().name);
}

}  // namespace

int choose_device(const Trace& trace, std::optional<int> wanted) {
  const int last = std::max(length(trace.devices) - 1, 0);
  if (wanted && (*wanted < 0 || *wanted > last))
    fail("the trace has no device {}; --device takes a position from 0 to {}", *wanted, last);
  std::vector<Nanoseconds> times(last + 1);
  for (int k = 0; k <= last; ++k) times[k] = kernel_time(trace, k);
  return wanted.value_or(static_cast<int>(std::ranges::max_element(times) - times.begin()));
}

MeasuredWindow choose_window(const Trace& trace, int device, std::string_view step) {
  MeasuredWindow window;
  if (step != "all") {
    const int chosen = step.empty() ? none : position_of_step(trace.steps, step);
    for (int k = 0; k < length(trace.steps); ++k) {
      if (chosen == none ? trace.steps[k].is_warm_up : k != chosen) continue;
      window.spans.push_back(trace.steps[k].span);
      window.names.push_back(trace.steps[k].name);
    }
    window.kind = chosen == none ? MeasuredWindow::Kind::Steps : MeasuredWindow::Kind::Step;
  }
  return window.spans.empty() ? MeasuredWindow{.spans = {whole_file(trace, device)}} : window;
}

std::vector<TimeSpan> united(std::vector<TimeSpan> spans) {
  std::ranges::sort(spans, {}, &TimeSpan::start);
  std::vector<TimeSpan> all;
  for (const TimeSpan& span : spans) {
    if (all.empty() || span.start > all.back().end) all.push_back(span);
    all.back().end = std::max(all.back().end, span.end);
  }
  return all;
}

Nanoseconds time_within(TimeSpan span, const std::vector<TimeSpan>& spans) {
  Nanoseconds within = 0;
  for (auto each = std::ranges::upper_bound(spans, span.start, {}, &TimeSpan::end);
       each != spans.end() && each->start < span.end; ++each)
    within += std::min(each->end, span.end) - std::max(each->start, span.start);
  return within;
}

void append_outside(TimeSpan span, const std::vector<TimeSpan>& holes, std::vector<TimeSpan>& parts) {
  for (auto hole = std::ranges::upper_bound(holes, span.start, {}, &TimeSpan::end);
       hole != holes.end() && hole->start < span.end; ++hole) {
    if (hole->start > span.start) parts.push_back({span.start, hole->start});
    span.start = hole->end;
  }
  if (span.start < span.end) parts.push_back(span);
}

}  // namespace solbound
