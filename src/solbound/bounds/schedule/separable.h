#pragma once

#include <vector>

#include "solbound/bounds/schedule/nodes.h"

namespace solbound {

/// Whether the sum that `members` end in can run beside a statistic that it uses, and be corrected for it afterwards,
/// as in an online softmax or a one-pass variance. `members` are the nodes between the two, in order, the sum last.
bool is_separable(const Nodes& nodes, int statistic, const std::vector<int>& members);

}  // namespace solbound
