#include "solbound/diagnose/gap/timeline.h"

#include <algorithm>

#include "solbound/diagnose/gap/window.h"
#include "solbound/trace/names.h"

namespace solbound {
namespace {

constexpr int slice_count = 300;
constexpr std::size_t longest_kernel_name = 80;

}  // namespace

Timeline::Timeline(TimeSpan span) : span_(span), width_(span.duration() / slice_count) {}

void Timeline::add(TimeSpan span, const Causes& causes, Seconds bound, NameId kernel) {
  if (span.end <= span_.start || span.start >= span_.end || span.duration() <= 0 || width_ <= 0) return;
  slices_.resize(slice_count);
  const auto first = static_cast<int>(std::max(span.start - span_.start, 0.0) / width_);
  for (int k = first; k < slice_count && span_.start + (k * width_) < span.end; ++k) {
    const Nanoseconds start = span_.start + (k * width_);
    const Nanoseconds inside = std::min(span.end, start + width_) - std::max(span.start, start);
    Slice& slice = slices_[k];
    slice.causes.add(causes, inside / span.duration());
    slice.bound += bound * (inside / span.duration());
    if (kernel != none && span.duration() > slice.longest)
      std::tie(slice.kernel, slice.longest) = std::pair(kernel, span.duration());
  }
}

std::vector<TimelinePart> Timeline::parts(const Trace& trace) const {
  std::vector<TimelinePart> parts;
  Nanoseconds longest = 0;
  for (const Slice& slice : slices_) {
    const auto* const largest = std::ranges::max_element(slice.causes.times);
    if (*largest + slice.bound <= Seconds{}) continue;
    std::optional<Cause> cause;
    if (*largest > slice.bound) cause = static_cast<Cause>(largest - slice.causes.times.data());
    if (parts.empty() || parts.back().cause != cause) {
      parts.push_back(
          {.start = parts.empty() ? Seconds{} : parts.back().start + parts.back().duration, .cause = cause});
      longest = 0;
    }
    parts.back().duration += as_seconds(width_);
    if (slice.longest <= longest) continue;
    longest = slice.longest;
    parts.back().kernel = valid_utf8(trace.names[slice.kernel].substr(0, longest_kernel_name));
  }
  return parts;
}

}  // namespace solbound
