#include "solbound/diagnose/traced_operator.h"

#include <algorithm>

namespace solbound {
namespace {

/// The bytes that a call needs of each operand.
std::vector<Bytes> operand_reads(const Pass& pass) {
  const Program& program = pass.program();
  std::vector<Bytes> reads;
  for (TensorId id = 0; id < length(program.tensors); ++id) {
    const Region needed = pass.graph().demand[id];
    if (program.tensors[id].is_external() && needed != nullptr) reads.push_back(program.type(id).bytes(size(needed)));
  }
  return reads;
}

Bound with_largest_operand_alone(const Bound& floor, const Pass& pass, const Device& device) {
  const std::vector<Bytes> reads = operand_reads(pass);
  if (reads.size() < 2 || floor.read.value == 0) return floor;
  const double off_chip = std::max(std::ranges::max(reads).real() - device.on_chip_bytes(), 0.0);
  Bound least = floor;
  least.read = std::min(floor.read, Bytes{static_cast<Int>(off_chip)});
  least.memory_time *= least.bytes().real() / floor.bytes().real();
  least.time = std::max(least.compute_time, least.memory_time);
  return least;
}

}  // namespace

void TracedOperator::take_figures(const Pass& pass, const RatedDevice* device) {
  counts = {pass.graph().cost, pass.graph().nominal_macs};
  if (device == nullptr) return;
  try {
    const Bounds bounds = find_bounds(pass, *device, {.is_as_written = is_as_written});
    floors = {bounds.hard_floor, bounds.cache_aware, bounds.unfused.time,
              is_fitted ? Bound{} : with_largest_operand_alone(bounds.hard_floor, pass, device->device)};
  } catch (const InputError& error) {
    // It is an error only if the operator turns out to have run on the device.
    reason = error.what();
  }
}

void TracedOperator::take_floor(const Pass* least, const RatedDevice& device) {
  if (!floors) return;
  floors->hard_floor = least == nullptr ? Bound{} : find_bounds(*least, device, {.is_as_written = true}).hard_floor;
  floors->certain = floors->hard_floor;
}

}  // namespace solbound
