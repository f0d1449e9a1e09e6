#pragma once

#include <optional>
#include <string>
#include <vector>

#include "solbound/diagnose/gap/causes.h"
#include "solbound/trace/trace.h"

namespace solbound {

/// A stretch of a step with one main cause.
struct TimelinePart {
  Seconds start{};
  Seconds duration{};
  /// Nothing where most of the time is the bound's.
  std::optional<Cause> cause;
  /// Its longest kernel. Empty if none ran.
  std::string kernel;
};

/// Finds the main cause in each of a few hundred equal slices of one span, so that its size does not grow with the
/// trace.
class Timeline {
 public:
  explicit Timeline(TimeSpan span = {});

  /// Drops all that lies before `start`.
  void restart(Nanoseconds start) { *this = Timeline({start, span_.end}); }
  /// Spreads `causes` and `bound` evenly over `span`, as far as that lies in the timeline.
  void add(TimeSpan span, const Causes& causes, Seconds bound = {}, NameId kernel = none);
  /// Slices with equal causes are joined, and those that were given no time are left out.
  std::vector<TimelinePart> parts(const Trace& trace) const;

 private:
  struct Slice {
    Causes causes;
    Seconds bound{};
    NameId kernel = none;
    Nanoseconds longest = 0;
  };
  TimeSpan span_;
  Nanoseconds width_;
  /// Empty until it is given some time.
  std::vector<Slice> slices_;
};

}  // namespace solbound
