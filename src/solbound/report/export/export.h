#pragma once

#include <string>
#include <string_view>

#include "solbound/einsum/workload.h"

namespace solbound {

// docs/export.md says what each format states exactly, approximates and refuses.
std::string accelforge_yaml(const Workload& workload);
std::string timeloop_yaml(const Workload& workload);
std::string graphviz_dot(const Workload& workload);

/// One of the above: `accelforge`, `timeloop` or `dot`.
std::string export_graph(const Workload& workload, std::string_view format);

}  // namespace solbound
