#pragma once

// Private to the library: public headers stay free of nlohmann-json.
#include <nlohmann/json.hpp>
#include <string>

#include "solbound/bounds/bounds.h"

namespace solbound {

using Json = nlohmann::ordered_json;
/// Passes that run one after the other.
using Stretches = std::vector<Stretch>;

inline std::string dumped(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

/// The report's `traffic`: the bracket of all the passes, and the reasons and the schedule of the first.
Json traffic_json(const Stretches& stretches, const Bounds& all, const Bounds& first, double capacity);

}  // namespace solbound
