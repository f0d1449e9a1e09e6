#pragma once

#include <string>
#include <vector>

#include "solbound/diagnose/gap/window.h"
#include "solbound/support/fields.h"

namespace solbound {

/// One run of a collective's kernel.
struct CollectiveCall {
  /// Like "all_reduce".
  std::string kind;
  /// Names its process group. Empty if the file does not.
  std::string group;
  /// Zero where the file does not say.
  Int group_size = 0;
  double input_bytes = 0;
  int element_bits = 0;
  /// The position among the window's spans of the one in which it starts.
  int span = 0;
  Seconds time{};
  /// The part of `time` before the last rank had joined. Known only from several ranks' files.
  Seconds waiting{};

  /// The least that must cross this device's links in one direction, also if the switch reduces.
  double link_bytes() const;
};

/// Those of one device that start in the window, in order.
std::vector<CollectiveCall> find_collectives(const Trace& trace, int device, const MeasuredWindow& window);

/// Collectives of one kind, size and group. Figures are means over the window's spans.
struct CollectiveTimes {
  CollectiveCall each;
  double calls = 0;
  Seconds measured{};
  Seconds waiting{};
  /// Of the device's links, one way. Zero if it is not known.
  double link_rate = 0;
};

/// The longest first.
std::vector<CollectiveTimes> collective_times(const std::vector<CollectiveCall>& calls, int spans, double link_rate);
void describe(Fields& field, const CollectiveTimes& row);

}  // namespace solbound
