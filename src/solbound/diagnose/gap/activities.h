#pragma once

#include <cstdint>
#include <vector>

#include "solbound/diagnose/gap/window.h"
#include "solbound/diagnose/traced_operators.h"

namespace solbound {

/// What takes the device's time: one of its events or, in a trace of the CPU alone, an operator.
struct Activity {
  /// An instant belongs to the first of these that has anything running.
  enum class Rank : std::uint8_t { Kernel, Communication, Copy };
  TimeSpan span;
  NameId name = 0;
  Rank rank = Rank::Kernel;
  /// Host events: the one that started it, and the operator call around that.
  int launch = none;
  int call = none;
  /// And not tied to its capture.
  bool is_from_graph = false;
  bool is_before_capture = false;
  bool is_copy_within = false;
  /// Whether the file lacks other kernels of its call.
  bool is_of_partial_call = false;
  bool is_first_of_stream = false;
  /// Its time in the window, its share of the wall time there, and the part of that share when it was not alone.
  Nanoseconds inside = 0;
  Nanoseconds share = 0;
  Nanoseconds overlapped = 0;
};

/// The position among the distinct operators of the work that a host event does itself, or `none`.
inline int operator_of(const TracedOperators& operators, int event) {
  return operators.of_event[event] != none ? operators.of_event[event] : operators.rest_of_event[event];
}

/// By host event, whether it is a data loader's fetch or lies inside one.
std::vector<bool> in_loader(const Trace& trace);

/// Whether the host launched kernels although the file holds none, so that its operators did not do the work.
bool lacks_its_kernels(const Trace& trace);

inline bool shows_host(const Trace& trace) { return !trace.host.empty() && trace.host[0].thread != none; }

/// By start.
std::vector<Activity> find_activities(const Trace& trace, const TracedOperators& operators, int device);

}  // namespace solbound
