#include "solbound/diagnose/gap/activities.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <set>

#include "solbound/trace/names.h"

namespace solbound {
namespace {

constexpr Nanoseconds longest_launch = 1e6;

bool is_loader_name(std::string_view name) {
  std::string letters;
  for (const unsigned char letter : name) {
    if (std::isalpha(letter) != 0) letters += static_cast<char>(std::tolower(letter));
  }
  constexpr std::array words{"dataload",  "loaddata",   "loadbatch",      "getbatch",
                             "nextbatch", "fetchbatch", "iteratorgetnext"};
  return letters == "data" || letters == "loader" ||
         std::ranges::any_of(words, [&](const char* word) { return mentions(letters, word); });
}

/// By host event, whether it is a data loader's fetch or lies inside one.
std::vector<bool> in_loader(const Trace& trace) {
  std::vector<bool> by_name;
  by_name.reserve(trace.names.size());
  for (const std::string& name : trace.names) by_name.push_back(is_loader_name(name));
  std::vector<bool> inside;
  inside.reserve(trace.host.size());
  for (const HostEvent& event : trace.host) {
    // A Python call is named after its file, which may hold a whole training loop.
    const bool is_fetch = by_name[event.name] &&
                          (event.kind != HostEvent::Kind::Function || trace.names[event.name].ends_with("__next__"));
    inside.push_back(is_fetch || (event.parent != none && inside[event.parent]));
  }
  return inside;
}

void append_outside(TimeSpan span, const std::vector<TimeSpan>& holes, std::vector<TimeSpan>& parts) {
  for (auto hole = std::ranges::upper_bound(holes, span.start, {}, &TimeSpan::end);
       hole != holes.end() && hole->start < span.end; ++hole) {
    if (hole->start > span.start) parts.push_back({span.start, hole->start});
    span.start = hole->end;
  }
  if (span.start < span.end) parts.push_back(span);
}

/// The parts of a host event in which no call inside it runs.
std::vector<TimeSpan> own_spans(const Trace& trace, const TracedOperators& operators, int event) {
  const HostEvent& outer = trace.host[event];
  std::vector<TimeSpan> inner;
  for (int k = event + 1; k < length(trace.host) && trace.host[k].parent >= event; ++k) {
    if (operator_of(operators, k) != none) inner.push_back(trace.host[k].span);
  }
  std::vector<TimeSpan> own;
  append_outside(outer.span, united(std::move(inner)), own);
  return own;
}

std::vector<Activity> operators_as_kernels(const Trace& trace, const TracedOperators& operators) {
  std::vector<Activity> all;
  const std::vector<bool> is_input = in_loader(trace);
  for (int k = 0; k < length(trace.host); ++k) {
    const HostEvent& event = trace.host[k];
    const std::string& name = trace.names[event.name];
    if (is_input[k]) continue;
    if (name.starts_with("gloo:") || name.starts_with("mpi:") || name.starts_with("c10d::")) {
      all.push_back({event.span, event.name, Activity::Rank::Communication, k});
    } else if (operators.of_event[k] != none) {
      all.push_back({event.span, event.name, Activity::Rank::Kernel, k, k});
    } else if (operators.rest_of_event[k] != none) {
      for (const TimeSpan& span : own_spans(trace, operators, k))
        all.push_back({span, event.name, Activity::Rank::Kernel, k, k});
    }
  }
  return all;
}

int call_around(const Trace& trace, const TracedOperators& operators, int event) {
  while (event != none && operator_of(operators, event) == none) event = trace.host[event].parent;
  return event;
}

/// Calls that lost kernels, as in a file that is trimmed or cut off: those with a launch that has no kernel, and
/// contractions of which only fills are left.
std::set<int> partial_calls(const Trace& trace, const TracedOperators& operators) {
  const auto is_runtime = [&](int event) {
    return event != none && trace.host[event].kind == HostEvent::Kind::Runtime;
  };
  std::vector<bool> has_run(trace.host.size());
  std::map<int, bool> has_kernel;
  for (const DeviceEvent& event : trace.device) {
    for (int k = event.launch; is_runtime(k); k = trace.host[k].parent) has_run[k] = true;
    has_kernel[call_around(trace, operators, event.launch)] |= event.kind != DeviceEvent::Kind::Fill;
  }
  std::set<int> partial;
  for (const auto& [call, has_one] : has_kernel) {
    if (call != none && !has_one &&
        operators.distinct[operator_of(operators, call)].kind == TracedOperator::Kind::Contraction)
      partial.insert(call);
  }
  for (int k = 0; k < length(trace.host); ++k) {
    if (!is_runtime(k) || has_run[k] || is_runtime(trace.host[k].parent)) continue;
    const std::string& name = trace.names[trace.host[k].name];
    if (mentions(name, "launch") && mentions(name, "kernel")) partial.insert(call_around(trace, operators, k));
  }
  return partial;
}

Activity::Rank rank_of(DeviceEvent::Kind kind) {
  using enum DeviceEvent::Kind;
  if (kind == Collective || kind == CopyBetween) return Activity::Rank::Communication;
  return kind == CopyIn || kind == CopyOut ? Activity::Rank::Copy : Activity::Rank::Kernel;
}

/// When the host was waiting. Each list is in order and disjoint, and covers the one before.
struct HostWaits {
  std::vector<TimeSpan> for_input;
  std::vector<TimeSpan> for_data;
  std::vector<TimeSpan> for_anything;
};

HostWaits find_host_waits(const Trace& trace, const std::vector<Activity>& activities) {
  // A thread that only prefetches holds nothing up.
  std::set<int> driving;
  HostWaits waits;
  for (const Activity& each : activities) {
    if (each.launch == none) continue;
    if (each.rank == Activity::Rank::Kernel) driving.insert(trace.host[each.launch].thread);
    // Pageable memory is staged inside the call.
    if (each.rank == Activity::Rank::Copy) waits.for_data.push_back(trace.host[each.launch].span);
  }
  const std::vector<bool> is_input = in_loader(trace);
  for (int k = 0; k < length(trace.host); ++k) {
    const HostEvent& event = trace.host[k];
    if (!driving.empty() && !driving.contains(event.thread)) continue;
    if (is_input[k]) waits.for_input.push_back(event.span);
    if (event.kind == HostEvent::Kind::Runtime && mentions(trace.names[event.name], "synchronize"))
      waits.for_anything.push_back(event.span);
  }
  waits.for_input = united(std::move(waits.for_input));
  waits.for_data = united(join(std::move(waits.for_data), waits.for_input));
  waits.for_anything = united(join(std::move(waits.for_anything), waits.for_data));
  return waits;
}

class TimeSharer {
 public:
  TimeSharer(const Trace& trace, std::vector<Activity>& activities)
      : trace_(trace), waits_(find_host_waits(trace, activities)), next_(activities.begin()), end_(activities.end()) {}

  /// Spans must come in order.
  void share(TimeSpan span) {
    shared.set_apart.push_back(0);
    for (Nanoseconds now = span.start; now < span.end;) {
      for (; next_ != end_ && next_->span.start <= now; ++next_) running_.push_back(&*next_);
      std::erase_if(running_, [&](const Activity* each) { return each->span.end <= now; });
      Nanoseconds until = next_ == end_ ? span.end : std::min(span.end, next_->span.start);
      for (const Activity* each : running_) until = std::min(until, each->span.end);
      if (running_.empty()) {
        idle({now, until});
      } else {
        busy(until - now);
      }
      now = until;
    }
  }

  SharedTime shared;

 private:
  void busy(Nanoseconds time) {
    const Activity::Rank first = std::ranges::min(running_, {}, &Activity::rank)->rank;
    const Nanoseconds part = time / static_cast<double>(std::ranges::count(running_, first, &Activity::rank));
    for (Activity* each : running_) {
      each->inside += time;
      if (each->rank != first) continue;
      (each->is_before_capture ? shared.set_apart.back() : each->share) += part;
      // A copy has an engine of its own, and the kernels of one call are that call's affair.
      const auto contends = [&](const Activity* other) {
        return other != each && other->rank != Activity::Rank::Copy &&
               (other->call == none || other->call != each->call);
      };
      if (std::ranges::any_of(running_, contends)) each->overlapped += part;
    }
  }

  void idle(TimeSpan span) {
    if (next_ != end_ && next_->is_before_capture) {
      shared.set_apart.back() += span.duration();
      return;
    }
    // Once the next kernel is queued, nothing that the host does holds it up.
    TimeSpan held = span;
    if (next_ != end_ && next_->launch != none) {
      held.end = std::clamp(trace_.host[next_->launch].span.end, span.start, span.end);
      thread_ = trace_.host[next_->launch].thread;
    }
    if (span.end - held.end > longest_launch) {
      shared.idle.stalled += span.end - held.end;
      span = held;
    }
    append_outside(held, waits_.for_anything, shared.idle.on_thread[thread_]);
    const Nanoseconds input = time_within(held, waits_.for_input);
    const Nanoseconds data = time_within(held, waits_.for_data);
    const Nanoseconds waiting = time_within(held, waits_.for_anything);
    shared.idle.input += input;
    shared.idle.copies += std::max(data - input, 0.0);
    shared.idle.synchronisation += std::max(waiting - data, 0.0);
    shared.idle.other += std::max(span.duration() - waiting, 0.0);
  }

  const Trace& trace_;
  HostWaits waits_;
  std::vector<Activity>::iterator next_;
  std::vector<Activity>::iterator end_;
  std::vector<Activity*> running_;
  int thread_ = 0;
};

}  // namespace

bool lacks_its_kernels(const Trace& trace) {
  return trace.device.empty() && std::ranges::any_of(trace.host, [&](const HostEvent& event) {
           return event.kind == HostEvent::Kind::Runtime && mentions(trace.names[event.name], "launch");
         });
}

std::vector<Activity> find_activities(const Trace& trace, const TracedOperators& operators, int device) {
  std::vector<Activity> all;
  if (trace.device.empty() && !lacks_its_kernels(trace)) all = operators_as_kernels(trace, operators);
  const std::set<int> partial = partial_calls(trace, operators);
  for (const DeviceEvent& event : trace.device) {
    if (event.device != device) continue;
    const Activity::Rank rank = rank_of(event.kind);
    // An operator around a graph's launch describes none of the graph's kernels.
    const bool may_be_tied = rank == Activity::Rank::Kernel && !event.is_from_graph;
    const int call = may_be_tied ? call_around(trace, operators, event.launch) : none;
    all.push_back({event.span, event.name, rank, event.launch, call, event.is_from_graph,
                   event.is_launched_before_capture, event.kind == DeviceEvent::Kind::CopyWithin,
                   partial.contains(call)});
  }
  std::ranges::stable_sort(all, {}, [](const Activity& each) { return each.span.start; });
  return all;
}

SharedTime share_time(const Trace& trace, const MeasuredWindow& window, std::vector<Activity>& activities) {
  TimeSharer sharer(trace, activities);
  for (const TimeSpan& span : window.spans) sharer.share(span);
  return sharer.shared;
}

std::map<NameId, Nanoseconds> idle_by_call(const Trace& trace, const IdleTime& idle) {
  std::map<NameId, Nanoseconds> times;
  const HostEvent* outermost = nullptr;
  for (const HostEvent& event : trace.host) {
    if (event.kind != HostEvent::Kind::Operator && event.kind != HostEvent::Kind::Runtime) continue;
    if (outermost != nullptr && outermost->thread == event.thread && event.span.start < outermost->span.end) continue;
    outermost = &event;
    const auto spans = idle.on_thread.find(event.thread);
    if (spans == idle.on_thread.end()) continue;
    if (const Nanoseconds time = time_within(event.span, spans->second); time > 0) times[event.name] += time;
  }
  return times;
}

}  // namespace solbound
