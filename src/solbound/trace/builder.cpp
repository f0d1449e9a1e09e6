#include "solbound/trace/builder.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <tuple>
#include <utility>

#include "solbound/support/text.h"
#include "solbound/trace/steps.h"

namespace solbound {
namespace {

/// Differences of two such times fit an Int.
constexpr Int latest_time = Int{1} << 62;
/// Older profilers round a start and a duration to microseconds each, so a child can end this much after its parent.
constexpr Nanoseconds rounding_overhang = 1000;
/// A Python call of this length can explain a pause by itself.
constexpr Nanoseconds long_frame = 100'000;

// Each is far above any real recording, and bounds what a small file can cost here and in the analysis.
constexpr Int max_events = 200'000'000;
constexpr std::size_t max_devices = 4096;
constexpr std::size_t max_nested_events = 10'000;
constexpr std::size_t max_name_bytes = std::size_t{64} << 10;

void check_device_count(std::size_t devices) {
  if (devices > max_devices) fail("the trace has more than the limit of {} devices", max_devices);
}

int dense_id(std::map<Int, int>& ids, Int key) {
  return ids.try_emplace(key, static_cast<int>(ids.size())).first->second;
}

/// Sorts the events, and their correlations with them.
template <class Event, class Key>
void sort_events(std::vector<Event>& events, std::vector<Correlation>& correlations, Key key) {
  std::vector<int> order(events.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int each) { return key(events[each]); });
  const auto reorder = [&]<class Item>(std::vector<Item>& items) {
    std::vector<Item> sorted;
    sorted.reserve(items.size());
    for (const int each : order) sorted.push_back(items[each]);
    items = std::move(sorted);
  };
  reorder(events);
  reorder(correlations);
}

/// Of two events with one span, the lower is the outer.
int depth_rank(HostEvent::Kind kind) {
  using enum HostEvent::Kind;
  return int{kind == Operator} + 2 * int{kind == Runtime};
}

bool encloses(const HostEvent& outer, const HostEvent& inner) {
  if (outer.thread != inner.thread) return false;
  const Nanoseconds overhang = inner.span.end - outer.span.end;
  return overhang <= 0 || (overhang <= rounding_overhang && overhang <= outer.span.end - inner.span.start);
}

}  // namespace

TraceBuilder::TraceBuilder(std::string format) { trace_.format = std::move(format); }

NameId TraceBuilder::intern(std::string_view name) {
  name = name.substr(0, max_name_bytes);
  if (const auto found = name_ids_.find(name); found != name_ids_.end()) return found->second;
  trace_.names.push_back(valid_utf8(name));
  return name_ids_.emplace(name, static_cast<NameId>(trace_.names.size() - 1)).first->second;
}

void TraceBuilder::count_other(Int events) {
  trace_.events = checked_add(trace_.events, events);
  if (trace_.events > max_events)
    fail("the trace has more than the limit of {} events; record fewer steps", max_events);
}

std::optional<TimeSpan> TraceBuilder::place(RecordedTime time) {
  count_other();
  const auto is_in_range = [](double value) { return std::abs(value) < static_cast<double>(latest_time); };
  if (!is_in_range(static_cast<double>(time.start)) || !is_in_range(time.offset) || !is_in_range(time.duration) ||
      time.duration < 0) {
    ++left_out_;
    return {};
  }
  if (!origin_) origin_ = time.start;
  const Nanoseconds start = static_cast<double>(time.start - *origin_) + time.offset;
  return TimeSpan{start, start + time.duration};
}

int TraceBuilder::add_arguments(std::vector<RecordedArgument> arguments) {
  trace_.argument_lists.push_back(std::move(arguments));
  return static_cast<int>(trace_.argument_lists.size() - 1);
}

int TraceBuilder::add_stated(StatedOperator stated) {
  const int arguments = add_arguments({});
  trace_.stated[arguments] = std::move(stated);
  return arguments;
}

int TraceBuilder::add_call(std::string_view name, int arguments, std::string_view module) {
  calls_.push_back({intern(name), arguments, module.empty() ? none : intern(module)});
  return length(calls_) - 1;
}

void TraceBuilder::add_host(HostEvent::Kind kind, std::string_view name, Int thread, RecordedTime time,
                            Correlation correlation, int arguments, std::string_view kernel) {
  const auto span = place(time);
  if (!span) return;
  trace_.host.push_back({.span = *span,
                         .name = intern(name),
                         .thread = dense_id(threads_, thread),
                         .arguments = arguments,
                         .kernel = kernel.empty() ? none : intern(kernel),
                         .kind = kind});
  host_correlations_.push_back(correlation);
}

void TraceBuilder::add_device(DeviceEvent::Kind kind, std::string_view name, Int device, Int stream, RecordedTime time,
                              const DeviceDetails& details) {
  const auto span = place(time);
  if (!span) return;
  const auto amount = [](double value) { return std::isfinite(value) && value > 0 ? value : 0; };
  trace_.device.push_back({.span = *span,
                           .name = intern(name),
                           .device = dense_id(devices_, device),
                           .stream = dense_id(streams_, stream),
                           .origin = details.call,
                           .node = details.node,
                           .bytes = amount(details.bytes),
                           .flops = amount(details.flops),
                           .kind = kind,
                           .is_from_graph = details.is_from_graph});
  device_correlations_.push_back(details.correlation);
  check_device_count(devices_.size());
}

void TraceBuilder::add_step(std::string_view name, RecordedTime time) {
  if (const auto span = place(time)) trace_.steps.push_back({*span, valid_utf8(name)});
}

void TraceBuilder::describe_device(Int device, TracedDevice description) {
  description.name = valid_utf8(description.name);
  descriptions_[device] = std::move(description);
  check_device_count(descriptions_.size());
}

void TraceBuilder::warn(std::string sentence) { trace_.warnings.push_back(std::move(sentence)); }

void TraceBuilder::start_at_zero() {
  const auto for_spans = [&](auto visit) {
    for (HostEvent& event : trace_.host) visit(event.span);
    for (DeviceEvent& event : trace_.device) visit(event.span);
    for (TracedStep& step : trace_.steps) visit(step.span);
  };
  Nanoseconds first = std::numeric_limits<double>::max();
  for_spans([&](const TimeSpan& span) { first = std::min(first, span.start); });
  for_spans([&](TimeSpan& span) { span = {span.start - first, span.end - first}; });
}

void TraceBuilder::nest() {
  std::vector<HostEvent>& host = trace_.host;
  sort_events(host, host_correlations_, [](const HostEvent& event) {
    return std::tuple(event.thread, event.span.start, -event.span.end, depth_rank(event.kind));
  });
  int open = none;
  std::size_t depth = 0;
  for (int each = 0; std::cmp_less(each, host.size()); ++each) {
    for (; open != none && !encloses(host[open], host[each]); --depth) open = host[open].parent;
    if (++depth > max_nested_events) fail("the trace's events nest deeper than the limit of {}", max_nested_events);
    host[each].parent = open;
    if (open != none) host[each].span.end = std::min(host[each].span.end, host[open].span.end);
    open = each;
  }
}

void TraceBuilder::drop_idle_frames() {
  std::vector<HostEvent>& host = trace_.host;
  std::vector<bool> is_kept(host.size());
  for (std::size_t each = host.size(); each-- > 0;) {
    const HostEvent& event = host[each];
    if (event.kind != HostEvent::Kind::Function || event.span.duration() >= long_frame) is_kept[each] = true;
    if (is_kept[each] && event.parent != none) is_kept[event.parent] = true;
  }
  std::vector<int> moved_to(host.size());
  int kept = 0;
  for (std::size_t each = 0; each < host.size(); ++each) {
    if (!is_kept[each]) continue;
    host[kept] = host[each];
    host_correlations_[kept] = host_correlations_[each];
    if (host[kept].parent != none) host[kept].parent = moved_to[host[kept].parent];
    moved_to[each] = kept++;
  }
  host.resize(kept);
  host_correlations_.resize(kept);
}

void TraceBuilder::link() {
  sort_events(trace_.device, device_correlations_, [](const DeviceEvent& event) { return event.span.start; });
  std::vector<std::pair<Int, int>> launches;
  for (int each = 0; std::cmp_less(each, trace_.host.size()); ++each) {
    if (const Correlation& correlation = host_correlations_[each]) launches.emplace_back(*correlation, each);
  }
  std::ranges::sort(launches);
  std::vector<std::optional<bool>> is_collective(trace_.names.size());
  for (std::size_t each = 0; each < trace_.device.size(); ++each) {
    DeviceEvent& event = trace_.device[each];
    std::optional<bool>& known = is_collective[event.name];
    if (!known) known = is_collective_name(trace_.names[event.name]);
    if (*known && event.kind == DeviceEvent::Kind::Kernel) event.kind = DeviceEvent::Kind::Collective;

    const Correlation& correlation = device_correlations_[each];
    if (!correlation || launches.empty()) continue;
    const auto found = std::ranges::lower_bound(launches, std::pair(*correlation, 0));
    if (found != launches.end() && found->first == *correlation) {
      event.launch = found->second;
      if (trace_.names[trace_.host[event.launch].name].find("GraphLaunch") != std::string::npos) {
        event.is_from_graph = true;
      }
    } else {
      // Correlations count up.
      event.is_launched_before_capture = found == launches.begin();
    }
  }
}

void TraceBuilder::add_calls() {
  std::vector<int> events(calls_.size(), none);
  for (DeviceEvent& event : trace_.device) {
    if (event.origin == none) {
      // An operator around a graph's launch describes none of the graph's kernels.
      if (!event.is_from_graph) event.origin = event.launch;
      continue;
    }
    const auto [name, arguments, module] = calls_.at(event.origin);
    int& call = events[event.origin];
    if (call == none) {
      const Nanoseconds time = event.span.start;
      if (module != none) call = trace_.add_untimed({.name = module, .kind = HostEvent::Kind::Module}, time);
      call = trace_.add_untimed({.name = name, .parent = call, .arguments = arguments}, time);
    }
    event.origin = call;
  }
}

Trace TraceBuilder::finish() {
  start_at_zero();
  nest();
  drop_idle_frames();
  link();
  // Devices keep the file's order.
  std::vector<int> position(devices_.size());
  for (const auto& [number, id] : devices_) {
    position[id] = static_cast<int>(trace_.devices.size());
    trace_.devices.push_back(description_of(number));
  }
  for (DeviceEvent& event : trace_.device) event.device = position[event.device];
  find_steps(trace_);
  add_calls();
  if (left_out_ > 0) {
    warn(text("{} of the events had no time or a negative or impossible one, and were left out.", left_out_));
  }
  return std::exchange(*this, TraceBuilder(trace_.format)).trace_;
}

TracedDevice TraceBuilder::description_of(Int device) const {
  if (const auto found = descriptions_.find(device); found != descriptions_.end()) return found->second;
  // ROCm numbers a kernel's device among all agents, the CPUs too. That does not matter where all are alike.
  const auto is_like_first = [&](const auto& other) {
    const TracedDevice& first = descriptions_.begin()->second;
    return other.second.name == first.name && other.second.cores == first.cores;
  };
  return !descriptions_.empty() && std::ranges::all_of(descriptions_, is_like_first) ? descriptions_.begin()->second
                                                                                     : TracedDevice{};
}

}  // namespace solbound
