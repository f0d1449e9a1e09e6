#pragma once

#include <optional>
#include <string>
#include <vector>

#include "solbound/bounds/analysis.h"
#include "solbound/diagnose/gap/attribution.h"
#include "solbound/diagnose/power.h"

namespace solbound {

/// A trace as every result that explains one has it.
struct TracedRun {
  struct DeviceTotals {
    std::string name;
    Int kernels = 0;
    Seconds kernel_time{};
    Seconds busy_time{};
  };
  std::string format;
  Int events = 0;
  Int kernels = 0;
  Int replayed_kernels = 0;
  Seconds busy_time{};
  std::vector<DeviceTotals> devices;
  std::vector<TracedStep> steps;
  Attribution attribution;
};

TracedRun explain_run(const Trace& trace, const TracedOperators& operators, const Device* device,
                      const GapOptions& options);
void describe(Fields& field, const TimelinePart& part);
/// Without its gap, assumptions and warnings.
void describe(Fields& field, const TracedRun& run);

ModelBounds model_bounds(const Analysis& analysis);
void describe(Fields& field, const GapSplit& gap);

struct TraceResult {
  std::string source;
  std::optional<HardwareSummary> hardware;
  std::optional<double> efficiency;
  TracedRun run;
  std::optional<RankComparison> job;
  std::optional<PowerUse> power;
};

/// `device` is null if the hardware is not known, and `log` if there is none. `warnings` are the caller's.
TraceResult explain_trace(const Trace& trace, const std::string& source, const Device* device,
                          const GapOptions& options, const PowerLog* log = nullptr,
                          const std::vector<std::string>& warnings = {});
void describe(Fields& field, const TraceResult& result);

}  // namespace solbound
