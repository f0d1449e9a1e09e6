#pragma once

#include <optional>
#include <string>

#include "solbound/diagnose/headroom.h"
#include "solbound/trace/trace.h"

namespace solbound {

struct HeadroomOptions {
  Fp32Policy policy = Fp32Policy::Tf32;
  Measurement measurement;
  /// If there is one, its steps are the samples, and it explains the gap.
  const Trace* trace = nullptr;
  /// As `GapOptions` takes them.
  std::string step;
  std::optional<int> device;
};

/// The workload's report, with the fields that docs/headroom.md adds.
std::string headroom_json(const Pass& workload, const std::string& source, const Device& device,
                          const HeadroomOptions& options);
/// The times are of the whole request: the prefill and every decode step.
std::string headroom_json(const Generation& generation, const std::string& source, const Device& device,
                          const HeadroomOptions& options);

}  // namespace solbound
