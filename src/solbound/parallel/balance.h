// How much more than the mean the busiest device gets, since trainers and engines split neither samples nor layers.
// Only estimates and held memory use it.
#pragma once

#include <vector>

#include "solbound/einsum/workload.h"

namespace solbound {

/// What a pipeline keeps on one stage: an innermost numbered module, or else a kernel with weights and what follows it.
struct StageUnit {
  double macs = 0;
  double read_bytes = 0;
  double weight_bytes = 0;
  bool is_block = false;
};
/// Of the forward pass, in their order.
std::vector<StageUnit> stage_units(const Pass& pass);

/// The largest stage over the mean one, with the best cuts between the units.
double stage_excess(const std::vector<StageUnit>& units, double StageUnit::* cost, Int stages);
/// The largest of so many shares of whole items over the mean one. 1 without items.
double whole_excess(double items, double shares);

}  // namespace solbound
