#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "solbound/diagnose/advice/opportunity.h"
#include "solbound/diagnose/gap/result.h"
#include "solbound/parallel/analysis.h"

namespace solbound {

struct Advice {
  /// What the savings are shares of: the measured time, or else that of the kernels as written and the wait for
  /// launches.
  Seconds time{};
  bool is_measured = false;
  /// The savings rest on the kernels' estimates, and not on their bounds.
  bool is_estimated = false;
  /// The largest saving first.
  std::vector<Opportunity> opportunities;
  /// Why to stop tuning kernels. Empty if there is more to win.
  std::string stop;
  std::vector<std::string> notes;
  /// What explains a measured time below `cache_aware`.
  std::vector<CreditKind> needed;
};

struct AdviceResult {
  Analysis analysis;
  Advice advice;
  std::optional<std::string> traced_device;
  std::optional<Estimate> estimate;
  /// With it, the bounds and the estimate are those of all the devices.
  std::optional<ParallelFloors> parallel;
};

/// `trace` may be null, and `step` is as `GapOptions` takes it. `warnings` are the caller's.
AdviceResult advise(const Workload& workload, const Device& device, const AdviceOptions& options = {},
                    const Trace* trace = nullptr, const std::string& step = "",
                    const std::vector<std::string>& warnings = {}, const LayoutOptions& sharing = {});
/// For a layout of several devices.
AdviceResult advise_layout(const Workload& workload, const Device& device, const AdviceOptions& options,
                           const LayoutOptions& sharing);
void describe(Fields& field, const AdviceResult& result);

/// Throws an InputError for an option out of its range, or a time below the hard floor.
void check_advice_options(const AdviceOptions& options, std::optional<Seconds> measured, const Bounds& bounds,
                          const Device& device);
/// Empty if the time is far above the limit.
std::string why_near_limit(const Advice& advice, Seconds limit, const AdviceOptions& options);
/// Drops what is worth less than the least share of `whole`, and ranks the rest.
void drop_small_savings(Advice& advice, Seconds whole, const AdviceOptions& options,
                        const std::function<Seconds(const Opportunity&)>& worth);

}  // namespace solbound
