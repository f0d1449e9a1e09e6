#include "solbound/diagnose/gap/activities.h"

#include <algorithm>
#include <cctype>
#include <set>

namespace solbound {
namespace {

bool has_any(std::string_view name, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](std::string_view each) { return name.find(each) != std::string_view::npos; });
}

bool is_loader_name(std::string_view name) {
  std::string letters;
  for (const unsigned char letter : name) {
    if (std::isalpha(letter) != 0) letters += static_cast<char>(std::tolower(letter));
  }
  return letters == "data" || letters == "loader" ||
         has_any(letters,
                 {"dataload", "loaddata", "loadbatch", "getbatch", "nextbatch", "fetchbatch", "iteratorgetnext"});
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
    }
  }
  return all;
}

Activity::Rank rank_of(DeviceEvent::Kind kind) {
  using enum DeviceEvent::Kind;
  if (kind == Collective || kind == CopyBetween) return Activity::Rank::Communication;
  return kind == CopyIn || kind == CopyOut ? Activity::Rank::Copy : Activity::Rank::Kernel;
}

/// When the host was waiting. Each list is in order and disjoint.
struct HostWaits {
  std::vector<TimeSpan> for_input;
  std::vector<TimeSpan> for_anything;
};

HostWaits find_host_waits(const Trace& trace, const std::vector<Activity>& activities) {
  // A thread that only prefetches holds nothing up.
  std::set<int> driving;
  for (const Activity& each : activities) {
    if (each.launch != none && each.rank == Activity::Rank::Kernel) driving.insert(trace.host[each.launch].thread);
  }
  const std::vector<bool> is_input = in_loader(trace);
  HostWaits waits;
  for (int k = 0; k < length(trace.host); ++k) {
    const HostEvent& event = trace.host[k];
    if (!driving.empty() && !driving.contains(event.thread)) continue;
    if (is_input[k]) waits.for_input.push_back(event.span);
    if (is_input[k] || (event.kind == HostEvent::Kind::Runtime && has_any(trace.names[event.name], {"Synchronize"})))
      waits.for_anything.push_back(event.span);
  }
  return {united(std::move(waits.for_input)), united(std::move(waits.for_anything))};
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
    if (next_ != end_ && next_->launch != none)
      held.end = std::clamp(trace_.host[next_->launch].span.end, span.start, span.end);
    const Nanoseconds input = time_within(held, waits_.for_input);
    const Nanoseconds waiting = time_within(held, waits_.for_anything);
    shared.idle.input += input;
    shared.idle.synchronisation += std::max(waiting - input, 0.0);
    shared.idle.other += std::max(span.duration() - waiting, 0.0);
  }

  const Trace& trace_;
  HostWaits waits_;
  std::vector<Activity>::iterator next_;
  std::vector<Activity>::iterator end_;
  std::vector<Activity*> running_;
};

}  // namespace

bool lacks_its_kernels(const Trace& trace) {
  return trace.device.empty() && std::ranges::any_of(trace.host, [&](const HostEvent& event) {
           return event.kind == HostEvent::Kind::Runtime && has_any(trace.names[event.name], {"Launch"});
         });
}

std::vector<Activity> find_activities(const Trace& trace, const TracedOperators& operators, int device) {
  std::vector<Activity> all;
  if (trace.device.empty() && !lacks_its_kernels(trace)) all = operators_as_kernels(trace, operators);
  for (const DeviceEvent& event : trace.device) {
    if (event.device != device) continue;
    const Activity::Rank rank = rank_of(event.kind);
    // An operator around a graph's launch describes none of the graph's kernels.
    int call = rank == Activity::Rank::Kernel && !event.is_from_graph ? event.launch : none;
    while (call != none && operators.of_event[call] == none) call = trace.host[call].parent;
    all.push_back(
        {event.span, event.name, rank, event.launch, call, event.is_from_graph, event.is_launched_before_capture});
  }
  std::ranges::stable_sort(all, {}, [](const Activity& each) { return each.span.start; });
  return all;
}

SharedTime share_time(const Trace& trace, const MeasuredWindow& window, std::vector<Activity>& activities) {
  TimeSharer sharer(trace, activities);
  for (const TimeSpan& span : window.spans) sharer.share(span);
  return sharer.shared;
}

}  // namespace solbound
