#include "solbound/diagnose/gap/sharing.h"

#include <algorithm>
#include <limits>
#include <set>

#include "solbound/trace/names.h"

namespace solbound {
namespace {

constexpr Nanoseconds longest_launch = 1e6;

/// When the host was waiting. Each list is in order and disjoint, and covers the one before.
struct HostWaits {
  std::vector<TimeSpan> for_input;
  std::vector<TimeSpan> for_data;
  std::vector<TimeSpan> for_anything;
  /// When the host first knew a whole stream or the device to be idle.
  Nanoseconds drained = std::numeric_limits<double>::max();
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
    const std::string& name = trace.names[event.name];
    if (name.ends_with("DeviceSynchronize") || name.ends_with("StreamSynchronize"))
      waits.drained = std::min(waits.drained, event.span.end);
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
    shared.timeline = Timeline(span);
    for (Nanoseconds now = span.start; now < span.end;) {
      for (; next_ != end_ && next_->span.start <= now; ++next_) running_.push_back(&*next_);
      std::erase_if(running_, [&](const Activity* each) { return each->span.end <= now; });
      Nanoseconds until = next_ == end_ ? span.end : std::min(span.end, next_->span.start);
      for (const Activity* each : running_) until = std::min(until, each->span.end);
      const Nanoseconds apart = shared.set_apart.back();
      if (running_.empty()) {
        idle({now, until});
      } else {
        busy(until - now);
      }
      now = until;
      if (shared.set_apart.back() > apart) shared.timeline.restart(now);
    }
  }

  SharedTime shared;

 private:
  void busy(Nanoseconds time) {
    has_run_ = true;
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

  /// Whether the next kernel is the first of its stream, and the host has not waited for the device before launching
  /// it.
  bool follows_unrecorded_work() const {
    const Nanoseconds launched = trace_.host[next_->launch].span.start;
    return next_->is_first_of_stream && launched < waits_.drained;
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
    if (span.end - held.end > longest_launch && follows_unrecorded_work()) {
      // Until a recorded kernel has run, the device may have been busy all along.
      if (!has_run_) held.end = held.start;
      shared.set_apart.back() += span.end - held.end;
      span = held;
    } else if (span.end - held.end > longest_launch) {
      shared.idle.stalled += draw({held.end, span.end}, Cause::Unattributed, span.end - held.end);
      span = held;
    }
    append_outside(held, waits_.for_anything, shared.idle.on_thread[thread_]);
    const Nanoseconds input = time_within(held, waits_.for_input);
    const Nanoseconds data = time_within(held, waits_.for_data);
    const Nanoseconds waiting = time_within(held, waits_.for_anything);
    shared.idle.input += draw(span, Cause::Input, input);
    shared.idle.copies += draw(span, Cause::Copies, std::max(data - input, 0.0));
    shared.idle.synchronisation += draw(span, Cause::Synchronisation, std::max(waiting - data, 0.0));
    shared.idle.other +=
        draw(span, shows_host(trace_) ? Cause::Host : Cause::Unattributed, std::max(span.duration() - waiting, 0.0));
  }

  Nanoseconds draw(TimeSpan span, Cause cause, Nanoseconds time) {
    if (time <= 0) return time;
    Causes causes;
    causes[cause] = as_seconds(time);
    shared.timeline.add(span, causes);
    return time;
  }

  const Trace& trace_;
  HostWaits waits_;
  std::vector<Activity>::iterator next_;
  std::vector<Activity>::iterator end_;
  std::vector<Activity*> running_;
  int thread_ = 0;
  bool has_run_ = false;
};

}  // namespace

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
