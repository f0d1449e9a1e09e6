#pragma once

#include <optional>
#include <string>
#include <vector>

#include "solbound/diagnose/gap/ranks.h"
#include "solbound/diagnose/gap/rows.h"
#include "solbound/diagnose/gap/timeline.h"
#include "solbound/diagnose/gap/window.h"
#include "solbound/diagnose/traced_operators.h"

namespace solbound {

struct GapOptions {
  /// As `choose_window` takes it.
  std::string step;
  /// A position in `Trace::devices`. By default, the one with most kernel time.
  std::optional<int> device;
  Fp32Policy policy = Fp32Policy::Tf32;
  std::optional<ModelBounds> model;
  /// If the trace is one of several ranks' files. It is that of the rank shown.
  std::optional<RankComparison> job;
};

/// Unattributed time with one reason.
struct Unexplained {
  std::string reason;
  /// How to record a better trace.
  std::string remedy;
  Seconds time{};
};

/// Idle time of the device that the host spent in one kind of call.
struct HostTime {
  std::string name;
  Seconds time{};
};

/// Times and counts are the mean over the window's spans.
struct Attribution {
  int device = 0;
  MeasuredWindow window;
  /// Beside the window's spans, less what is set apart.
  std::vector<Seconds> span_times;
  GapSplit gap;
  /// Taken by work that was launched before the capture. It is not in `gap.measured`.
  Seconds set_apart{};
  /// The time of kernels whose launch was recorded, and of those among them that have a bound.
  Seconds launched{};
  Seconds bounded{};
  /// The part of `bounded` whose bound is only the best case of what the file leaves open.
  Seconds at_best_case{};
  double macs = 0;
  /// Whether the model has the trace's MACs. Nothing without a model, or if the trace cannot tell.
  std::optional<bool> is_same_work;
  /// Those with most to win first.
  std::vector<GapRow> operators;
  std::vector<GapRow> kernels;
  std::vector<GapRow> modules;
  std::vector<HostTime> host;
  std::vector<CollectiveTimes> collectives;
  /// Of the window's last span.
  std::vector<TimelinePart> timeline;
  std::vector<Unexplained> unexplained;
  std::vector<Assumption> assumptions;
  std::vector<std::string> warnings;
};

/// Splits the measured time less the bound into causes, by the method of docs/traces.md. `operators` are those of
/// `trace`, on the same device. `device` is null if the hardware is not known, and then nothing has a bound.
Attribution attribute_gap(const Trace& trace, const TracedOperators& operators, const Device* device,
                          const GapOptions& options = {});

}  // namespace solbound
