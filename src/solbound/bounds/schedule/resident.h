#pragma once

#include <vector>

#include "solbound/bounds/schedule/nodes.h"
#include "solbound/bounds/schedule/schedule.h"

namespace solbound {

/// The nodes from `first` up to `end` as one resident stage, whatever space that takes.
/// `profile`, if given, receives the space in use at each of them.
Stage resident(const Nodes& nodes, int first, int end, std::vector<double>* profile = nullptr);

}  // namespace solbound
