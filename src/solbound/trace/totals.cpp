#include "solbound/trace/totals.h"

#include <algorithm>

namespace solbound {
namespace {

bool is_kernel_on(const DeviceEvent& event, int device) {
  return (device == none || event.device == device) &&
         (event.kind == DeviceEvent::Kind::Kernel || event.kind == DeviceEvent::Kind::Collective);
}

}  // namespace

Int kernel_count(const Trace& trace, int device) {
  return std::ranges::count_if(trace.device, [&](const DeviceEvent& event) { return is_kernel_on(event, device); });
}

Nanoseconds kernel_time(const Trace& trace, int device) {
  Nanoseconds sum = 0;
  for (const DeviceEvent& event : trace.device) sum += is_kernel_on(event, device) ? event.span.duration() : 0;
  return sum;
}

Nanoseconds busy_time(const Trace& trace, int device) {
  std::vector<Nanoseconds> busy_until(trace.devices.size());
  Nanoseconds sum = 0;
  for (const DeviceEvent& event : trace.device) {
    Nanoseconds& until = busy_until[event.device];
    if ((device != none && event.device != device) || event.span.end <= until) continue;
    sum += event.span.end - std::max(until, event.span.start);
    until = event.span.end;
  }
  return sum;
}

}  // namespace solbound
