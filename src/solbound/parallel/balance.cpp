#include "solbound/parallel/balance.h"

#include <algorithm>
#include <cmath>

#include "solbound/einsum/layers.h"

namespace solbound {

std::vector<StageUnit> stage_units(const Pass& pass) {
  const Program& program = pass.program();
  std::vector<double> weights(program.kernels.size());
  std::vector<bool> is_counted(program.tensors.size());
  for (const Statement& statement : program.statements) {
    for (const TensorId id : statement.tensors) {
      if (program.tensors[id].role != Role::Weight || is_counted[id]) continue;
      is_counted[id] = true;
      weights[statement.kernel] += program.type(id).bytes().real();
    }
  }
  std::vector<StageUnit> units(1);
  std::string_view last;
  for (int k = 0; k < length(program.kernels); ++k) {
    if (program.kernels[k].phase() != TrainingPhase::Forward) continue;
    const std::string_view layer = block_of(program.kernels[k]);
    const Cost& cost = *pass.kernel_costs()[k];
    const bool starts = layer.empty() ? weights[k] > 0 || cost.work.macs().value > 0 : layer != last;
    if (starts) {
      units.push_back({.is_block = !layer.empty()});
      last = layer;
    }
    units.back().macs += cost.work.macs().real();
    units.back().read_bytes += cost.read.real();
    units.back().weight_bytes += weights[k];
  }
  return units;
}

double stage_excess(const std::vector<StageUnit>& units, double StageUnit::* cost, Int stages) {
  if (stages == 1) return 1;
  double all = 0;
  for (const StageUnit& each : units) all += each.*cost;
  if (all == 0) return 1;
  // Fills stages up to a limit. The least load that did not fit is the next limit worth trying.
  for (double limit = std::max(all / static_cast<double>(stages), std::ranges::max(units, {}, cost).*cost);;) {
    Int used = 1;
    double load = 0;
    double next = infinity;
    for (const StageUnit& each : units) {
      if (load + each.*cost > limit) {
        next = std::min(next, load + each.*cost);
        ++used;
        load = 0;
      }
      load += each.*cost;
    }
    if (used <= stages) return limit * static_cast<double>(stages) / all;
    limit = std::max(next, limit * 1.001);
  }
}

double whole_excess(double items, double shares) { return items > 0 ? std::ceil(items / shares) * shares / items : 1; }

}  // namespace solbound
