#include "solbound/trace/stated.h"

#include <set>

namespace solbound {
namespace {

bool is_call_of(const Trace& trace, const HostEvent& event, std::string_view name) {
  return event.kind == HostEvent::Kind::Operator && trace.names[event.name] == name;
}

}  // namespace

std::vector<int> argument_lists_of(const Trace& trace, std::string_view name) {
  std::set<int> lists;
  for (const HostEvent& event : trace.host) {
    if (is_call_of(trace, event, name)) lists.insert(event.arguments);
  }
  return {lists.begin(), lists.end()};
}

void state_calls(Trace& trace, std::string_view name, int arguments, StatedOperator stated) {
  // Other operators may share the list.
  const int own = length(trace.argument_lists);
  trace.argument_lists.emplace_back();
  trace.stated[own] = std::move(stated);
  for (HostEvent& event : trace.host) {
    if (event.arguments == arguments && is_call_of(trace, event, name)) event.arguments = own;
  }
}

}  // namespace solbound
