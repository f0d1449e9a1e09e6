#include "solbound/bounds/stretches.h"

#include <algorithm>

#include "solbound/rewrite/best_case/best_case.h"

namespace solbound {

Phases stretches_of(const Generation& generation) {
  return join({{generation.prefill, generation.prefill}}, generation.decode);
}

MemoryUse most_memory(const Phases& phases) {
  MemoryUse most;
  for (const Phase& phase : phases) most = most_of(most, phase.last.memory());
  return most;
}

Bytes least_resident_bytes(const Phases& phases) {
  Bytes most;
  for (const Phase& phase : phases) most = std::max(most, best_case(phase.last).resident);
  return most;
}

Work priced_work(const Phases& phases) {
  Work priced;
  for (const Phase& phase : phases) {
    for (const Cost* cost : join({&phase.last.graph().cost}, phase.last.kernel_costs())) {
      for (const Work::Item& item : cost->work.items()) priced.add({item.kind, item.dtype, 1});
    }
  }
  return priced;
}

}  // namespace solbound
