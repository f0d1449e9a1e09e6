#pragma once

#include <string>
#include <string_view>

#include "solbound/einsum/pass.h"

namespace solbound {

// docs/loop-ir.md says what each format states exactly, approximates and refuses.
std::string accelforge_yaml(const Pass& pass);
std::string timeloop_yaml(const Pass& pass);
std::string graphviz_dot(const Pass& pass);

/// One of the above: `accelforge`, `timeloop` or `dot`.
std::string export_graph(const Pass& pass, std::string_view format);

}  // namespace solbound
