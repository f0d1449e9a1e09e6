#include "solbound/diagnose/gap/collectives.h"

#include <algorithm>
#include <array>
#include <map>
#include <tuple>

#include "solbound/diagnose/recorded/call.h"
#include "solbound/trace/names.h"

namespace solbound {
namespace {

/// Empty if the name shows none.
std::string_view collective_kind(std::string name) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 8> kinds{{{"reducescatter", "reduce_scatter"},
                                                                                {"allreduce", "all_reduce"},
                                                                                {"crossdevicereduce", "all_reduce"},
                                                                                {"allgather", "all_gather"},
                                                                                {"alltoall", "all_to_all"},
                                                                                {"broadcast", "broadcast"},
                                                                                {"send", "send_or_receive"},
                                                                                {"recv", "send_or_receive"}}};
  std::erase_if(name, [](char letter) { return letter == '_' || letter == '-'; });
  const auto* found = std::ranges::find_if(kinds, [&](const auto& kind) { return mentions(name, kind.first); });
  return found == kinds.end() ? "" : found->second;
}

/// The input is the smallest tensor, since a gather lists its output too.
void take_input(const std::vector<RecordedArgument>& arguments, CollectiveCall& call) {
  for (const RecordedArgument& given : arguments) {
    const std::optional<DType> dtype = recorded::recorded_type(given.type);
    if (!dtype || given.shapes.size() != 1) continue;
    double bytes = bits(*dtype) / 8.0;
    for (const Int extent : given.shapes[0]) bytes *= static_cast<double>(extent);
    if (bytes <= 0 || (call.input_bytes > 0 && bytes >= call.input_bytes)) continue;
    call.input_bytes = bytes;
    call.element_bits = bits(*dtype);
  }
}

/// Without a device, Gloo's ranges are the collectives.
std::vector<DeviceEvent> on_the_host(const Trace& trace) {
  std::vector<DeviceEvent> events;
  for (int k = 0; k < length(trace.host) && trace.device.empty(); ++k) {
    const HostEvent& event = trace.host[k];
    if (trace.names[event.name].starts_with("gloo:"))
      events.push_back({.span = event.span, .name = event.name, .origin = k, .kind = DeviceEvent::Kind::Collective});
  }
  std::ranges::stable_sort(events, {}, [](const DeviceEvent& event) { return event.span.start; });
  return events;
}

CollectiveCall described(const Trace& trace, const DeviceEvent& kernel) {
  CollectiveCall call{.time = as_seconds(kernel.span.duration())};
  for (int k = kernel.origin; k != none; k = trace.host[k].parent) {
    const HostEvent& event = trace.host[k];
    if (event.arguments == none) continue;
    const auto stated = trace.collectives.find(event.arguments);
    const bool is_stated = stated != trace.collectives.end();
    const std::string_view kind = collective_kind(is_stated ? stated->second.name : trace.names[event.name]);
    if (is_stated) std::tie(call.group, call.group_size) = std::pair(stated->second.group, stated->second.group_size);
    if (kind.empty() || call.input_bytes > 0) continue;
    call.kind = kind;
    take_input(trace.argument_lists[event.arguments], call);
  }
  if (call.kind.empty()) call.kind = collective_kind(trace.names[kernel.name]);
  if (call.kind.empty()) call.kind = "other";
  return call;
}

}  // namespace

double CollectiveCall::link_bytes() const {
  // Of all groups that exchange anything, a pair exchanges least.
  const auto size = static_cast<double>(group_size > 0 ? group_size : 2);
  if (kind == "all_gather") return input_bytes * (size - 1);
  if (kind == "reduce_scatter" || kind == "all_to_all") return input_bytes * (size - 1) / size;
  return size > 1 ? input_bytes : 0;
}

std::vector<CollectiveCall> find_collectives(const Trace& trace, int device, const MeasuredWindow& window) {
  std::vector<CollectiveCall> calls;
  int last_origin = none;
  const std::vector<DeviceEvent> of_host = on_the_host(trace);
  for (const DeviceEvent& event : trace.device.empty() ? of_host : trace.device) {
    if (event.device != device || event.kind != DeviceEvent::Kind::Collective || event.is_launched_before_capture)
      continue;
    const auto span = std::ranges::upper_bound(window.spans, event.span.start, {}, &TimeSpan::end);
    if (span == window.spans.end() || span->start > event.span.start) continue;
    // One call may run several kernels.
    const int origin =
        event.origin == none || event.origin != event.launch ? event.origin : trace.host[event.origin].parent;
    if (origin != none && origin == last_origin && calls.back().input_bytes > 0) {
      calls.back().time += as_seconds(event.span.duration());
      continue;
    }
    last_origin = origin;
    calls.push_back(described(trace, event));
    calls.back().span = static_cast<int>(span - window.spans.begin());
  }
  return calls;
}

std::vector<CollectiveTimes> collective_times(const std::vector<CollectiveCall>& calls, int spans, double link_rate) {
  std::map<std::tuple<std::string, double, Int>, CollectiveTimes> alike;
  for (const CollectiveCall& call : calls) {
    CollectiveTimes& row = alike
                               .try_emplace({call.kind, call.input_bytes, call.group_size},
                                            CollectiveTimes{.each = call, .link_rate = link_rate})
                               .first->second;
    row.calls += 1.0 / spans;
    row.measured += call.time / spans;
    row.waiting += call.waiting / spans;
  }
  std::vector<CollectiveTimes> rows;
  rows.reserve(alike.size());
  for (auto& [key, row] : alike) rows.push_back(std::move(row));
  std::ranges::stable_sort(rows, std::greater{}, &CollectiveTimes::measured);
  return rows;
}

void describe(Fields& field, const CollectiveTimes& row) {
  const double moved = row.each.link_bytes() * row.calls;
  const bool is_sized = row.each.input_bytes > 0;
  const double moving = (row.measured - row.waiting).count();
  field("kind", row.each.kind, "Like all_reduce");
  field("input_bytes", only_if(is_sized, row.each.input_bytes), "This rank's input to one call. Null if not recorded.");
  field("group_size", only_if(row.each.group_size > 0, row.each.group_size), "Its ranks. Null if not recorded.");
  field("calls", row.calls, "Its calls; like the times, the mean over the steps");
  field("measured_seconds", row.measured, "How long its kernels ran");
  field("waiting_seconds", row.waiting, "The part of that before the last rank joined. Zero with one rank's file.");
  field("least_seconds", only_if(is_sized && row.link_rate > 0, Seconds(moved / row.link_rate)),
        "The time of the bytes that must cross the device's links");
  field("bytes_per_second", only_if(is_sized && moving > 0, moved / moving), "Those bytes over the time after waiting");
  field("link_bytes_per_second", only_if(row.link_rate > 0, row.link_rate), "The rate of the links, one way");
}

}  // namespace solbound
