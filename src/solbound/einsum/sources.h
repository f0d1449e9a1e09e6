#pragma once

#include <cstdint>
#include <vector>

#include "solbound/ir/program.h"

namespace solbound {

/// The most changeable thing that a tensor's values depend on.
enum class Source : std::uint8_t { Constants, Weights, Data };

/// By tensor.
std::vector<Source> find_sources(const Program& program);

}  // namespace solbound
