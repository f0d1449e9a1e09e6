#include "solbound/diagnose/gap/activities.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <set>

#include "solbound/trace/names.h"

namespace solbound {
namespace {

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
    has_kernel[call_around(trace, operators, event.origin)] |= event.kind != DeviceEvent::Kind::Fill;
  }
  std::set<int> partial;
  for (const auto& [call, has_one] : has_kernel) {
    if (call != none && !has_one && operators.distinct[operator_of(operators, call)].kind == OperatorKind::Contraction)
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

}  // namespace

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

bool lacks_its_kernels(const Trace& trace) {
  return trace.device.empty() && std::ranges::any_of(trace.host, [&](const HostEvent& event) {
           return event.kind == HostEvent::Kind::Runtime && mentions(trace.names[event.name], "launch");
         });
}

std::vector<Activity> find_activities(const Trace& trace, const TracedOperators& operators, int device) {
  std::vector<Activity> all;
  if (trace.device.empty() && !lacks_its_kernels(trace)) all = operators_as_kernels(trace, operators);
  const std::set<int> partial = partial_calls(trace, operators);
  std::set<int> streams;
  for (const DeviceEvent& event : trace.device) {
    if (event.device != device) continue;
    const Activity::Rank rank = rank_of(event.kind);
    const int call = rank == Activity::Rank::Kernel ? call_around(trace, operators, event.origin) : none;
    all.push_back({event.span, event.name, rank, event.launch, call, event.is_from_graph && event.origin == none,
                   event.is_launched_before_capture, event.kind == DeviceEvent::Kind::CopyWithin,
                   partial.contains(call), streams.insert(event.stream).second});
  }
  std::ranges::stable_sort(all, {}, [](const Activity& each) { return each.span.start; });
  return all;
}

}  // namespace solbound
