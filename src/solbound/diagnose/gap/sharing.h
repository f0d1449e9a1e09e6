#pragma once

#include <map>
#include <vector>

#include "solbound/diagnose/gap/activities.h"
#include "solbound/diagnose/gap/timeline.h"

namespace solbound {

/// The time in which nothing ran, by what the host was doing.
struct IdleTime {
  Nanoseconds input = 0;
  Nanoseconds copies = 0;
  Nanoseconds synchronisation = 0;
  /// A kernel was queued, and did not start for longer than any launch takes.
  Nanoseconds stalled = 0;
  Nanoseconds other = 0;
  /// The part of `other` before the next kernel was launched, by the thread that launched it.
  std::map<int, std::vector<TimeSpan>> on_thread;
};

struct SharedTime {
  IdleTime idle;
  /// Beside the window's spans: the time of work that was launched before the capture, and of waiting for it.
  std::vector<Nanoseconds> set_apart;
  /// Of the last span, from the end of what is set apart. It holds the idle time.
  Timeline timeline;
};

/// Gives each instant of the window to the activities, or to idle time, once.
SharedTime share_time(const Trace& trace, const MeasuredWindow& window, std::vector<Activity>& activities);

/// The part of `idle.other` that the host spent in each outermost operator or runtime call, by its name.
std::map<NameId, Nanoseconds> idle_by_call(const Trace& trace, const IdleTime& idle);

}  // namespace solbound
