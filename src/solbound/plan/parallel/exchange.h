#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "solbound/bounds/proof/dataflow.h"
#include "solbound/einsum/sources.h"

namespace solbound {

/// The rows of the table in schemes.cpp.
enum class Scheme : std::uint8_t { Data, Tensor, Pipeline, Expert };

/// Values that a scheme must move between devices.
struct Collective {
  Scheme scheme;
  std::string kind;
  /// The position in the graph of the node that they come from.
  int einsum;
  /// Of the tensor, in the whole job.
  double bytes;
  /// The mean of what a device sends and what it receives, over all devices. The busiest link carries no less.
  double link_bytes;
  /// The same if tokens pick their experts uniformly.
  double expected_link_bytes = link_bytes;
};
using Collectives = std::vector<Collective>;

inline TrainingPhase phase_at(const Dataflow& flow, int position) {
  return flow.program.kernels[flow.kernel(position)].phase();
}
inline double bytes_in(const Dataflow& flow, TensorId tensor, Region region) {
  return static_cast<double>(size(region)) * flow.width(tensor);
}

/// The least that any choice of rows or columns for each weight matrix must exchange.
Collectives tensor_collectives(Dataflow& flow, Int ways, Int devices);
/// What crosses the narrowest places at which the forward pass can be cut into stages.
Collectives pipeline_collectives(Dataflow& flow, Int stages, Int devices);
/// Tokens on the way to their experts and back.
Collectives expert_collectives(Dataflow& flow, Int ways, Int devices);

}  // namespace solbound
