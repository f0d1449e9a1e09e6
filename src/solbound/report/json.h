#pragma once

// Private to the library: public headers stay free of nlohmann-json.
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "solbound/bounds/bounds.h"
#include "solbound/bounds/stretches.h"

namespace solbound {

using Json = nlohmann::ordered_json;

inline std::string dumped(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

/// A workload's report, for others to add to, and the bounds in it.
struct Analysis {
  Json report;
  Bounds bounds;
};

Analysis analysis_of(const Pass& workload, const std::string& source, const Device& device, Fp32Policy policy);
Analysis analysis_of(const Generation& generation, const std::string& source, const Device& device, Fp32Policy policy);

/// The report's `work`, `coverage`, `translations`, `assumptions` and `warnings`, as far as they hold on any device.
Json workload_fields(const Phases& phases);

/// The report's `hardware`, with the peaks that price the kinds of work in `priced`.
Json hardware_json(const Device& device, const Work& priced, Fp32Policy policy);

template <class Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

inline Json quotient_json(double top, double bottom) { return bottom > 0 ? Json(top / bottom) : Json(); }

inline const char* limit_word(Bottleneck limit) { return limit == Bottleneck::Compute ? "compute" : "memory"; }

Json credits_json(const std::vector<Credit>& credits);
Json assumption_json(const Assumption& assumption);

/// The report's `traffic`: the bracket of all the passes, and the reasons and the schedule of the first.
Json traffic_json(const Phases& phases, const Bounds& all, const Bounds& first, double capacity, KeptProofs& proofs);

}  // namespace solbound
