#pragma once

#include <vector>

#include "solbound/bounds/proof/dataflow.h"

namespace solbound {

/// Some iterations of a node: all that are needed, or those of one step of a loop.
struct Visit {
  int einsum;
  Region iterations;
};

/// The moment when the first sum of one row of a contraction is complete. All of the row's sums depend on the same
/// elements, so those and all that they come from are earlier. Whatever depends on any of the sums is later.
struct Event {
  int visit;
  /// The operand that the row is a row of.
  const Scalar* load;
  Region row = nullptr;
  /// The values of the axes that pick the row, and zero for the others.
  Shape point;
};

/// Where some iterations of a visit lie among events, which are counted from 1.
struct Placement {
  /// `later` are formed after event `after`, in every schedule. 0 is the start.
  int after = 0;
  Region later = nullptr;
  /// `earlier` are first formed before event `before`. One past the last event is the end.
  int before = 0;
  Region earlier = nullptr;
};

/// All the nodes in order, with loops that are short enough taken step by step.
std::vector<Visit> all_visits(Dataflow& flow);
/// The nodes from `first` up to `end`, for each of some steps of the loop around them.
std::vector<Visit> steps_of(Dataflow& flow, int first, int end, Range steps);
/// The outermost loop around a node, or `none`.
int outer_loop(const Dataflow& flow, int einsum);

/// The longest chain of contractions that depend on each other. The events have no rows yet.
std::vector<Event> find_critical_path(Dataflow& flow, const std::vector<Visit>& visits);
/// Gives each event a row that the next one depends on, and drops those that have none. So each is before the next.
std::vector<Event> choose_rows(Dataflow& flow, const std::vector<Visit>& visits, std::vector<Event> critical_path);
/// By visit. `events` are some of those that `choose_rows` gave.
std::vector<Placement> place(Dataflow& flow, const std::vector<Visit>& visits, const std::vector<Event>& events);

}  // namespace solbound
