#pragma once

#include <vector>

#include "solbound/bounds/passes.h"

namespace solbound {

/// Passes that run one after the other.
using Phases = std::vector<Phase>;

/// The prefill, and then the decoding.
Phases stretches_of(const Generation& generation);

MemoryUse most_memory(const Phases& phases);

/// The most that the best case of any pass must hold. "Cannot fit" rests on this.
Bytes least_resident_bytes(const Phases& phases);

/// The kinds and types of work that any bound prices. The counts mean nothing.
Work priced_work(const Phases& phases);

}  // namespace solbound
