#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "solbound/trace/trace.h"

namespace solbound {

inline Seconds as_seconds(Nanoseconds time) { return Seconds(time / 1e9); }

/// The wall time that is measured.
struct MeasuredWindow {
  enum class Kind : std::uint8_t { Steps, Step, File } kind = Kind::File;
  /// In order and disjoint. There is at least one.
  std::vector<TimeSpan> spans;
  /// Beside `spans`, or empty for the whole file.
  std::vector<std::string> names;
};

/// A position in `Trace::devices`: `wanted`, or else the one with most kernel time.
int choose_device(const Trace& trace, std::optional<int> wanted);

/// `step` is a step's name, its position from 1, or "all" for the whole file. If it is empty, the window is the steps
/// that are not warm-up, or the whole file if there are none.
MeasuredWindow choose_window(const Trace& trace, int device, std::string_view step);

/// Sorted, with those that touch or overlap joined.
std::vector<TimeSpan> united(std::vector<TimeSpan> spans);
/// How much of `span` lies in `spans`, which are in order and disjoint.
Nanoseconds time_within(TimeSpan span, const std::vector<TimeSpan>& spans);
/// Adds to `parts` what is left of `span` beside `holes`, which are in order and disjoint.
void append_outside(TimeSpan span, const std::vector<TimeSpan>& holes, std::vector<TimeSpan>& parts);

}  // namespace solbound
