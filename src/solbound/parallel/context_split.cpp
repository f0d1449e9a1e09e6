// A query and a key on different devices must meet, so one of the two travels. The positions of which neither travels
// therefore lie on one device, and what travels may be any tensor that the query or the key is made from.
#include <algorithm>

#include "solbound/parallel/exchange.h"

namespace solbound {
namespace {

/// Keys come from a layer's input through at most so many products, as latent ones do.
constexpr int most_projections = 2;
constexpr int most_links = 64;

/// The fewest bytes among a tensor and what it is made from within its layer.
double narrowest_source(const Dataflow& flow, const std::vector<Source>& sources, TensorId tensor, double bytes) {
  int projections = 0;
  for (int link = 0; link < most_links && !flow.writers(tensor).empty(); ++link) {
    TensorId largest = none;
    for (const int writer : flow.writers(tensor)) {
      const Einsum& einsum = flow.einsum(writer);
      projections += int{einsum.macs.value > 0};
      for (const int slot : einsum.form->operands()) {
        const TensorId operand = einsum.tensors[slot];
        if (sources[operand] == Source::Data &&
            (largest == none || size(flow.graph.demand[operand]) > size(flow.graph.demand[largest])))
          largest = operand;
      }
    }
    if (largest == none || projections > most_projections || flow.program.tensors[largest].role == Role::Input) break;
    tensor = largest;
    bytes = std::min(bytes, bytes_in(flow, tensor, flow.graph.demand[tensor]));
  }
  return bytes;
}

Int sequence_length(const Dataflow& flow) {
  for (const Tensor& tensor : flow.program.tensors) {
    if (tensor.role == Role::Input && tensor.type->extents.size() > 1) return tensor.type->shape()[1];
  }
  return 1;
}

}  // namespace

Transfers attention_transfers(Dataflow& flow) {
  const std::vector<Source> sources = find_sources(flow.program);
  const Int tokens = sequence_length(flow);
  // Whether a tensor comes from scores with no weight matrix between.
  std::vector<bool> is_scored(sources.size());
  Transfers found;
  for (int k = 0; k < length(flow.graph.einsums); ++k) {
    const Einsum& einsum = flow.einsum(k);
    const Nest* nest = einsum.form->nest();
    if (nest == nullptr || phase_at(flow, k) != TrainingPhase::Forward || is_weight_product(flow, sources, einsum))
      continue;
    const auto has_scores = [&](int slot) { return is_scored[einsum.tensors[slot]]; };
    const bool follows = std::ranges::any_of(einsum.form->operands(), has_scores);
    std::vector<Scalar> factors = nest->body.loads();
    std::erase_if(factors, [&](const Scalar& load) {
      return sources[einsum.tensors[load.slot()]] != Source::Data || !load.is_direct();
    });
    const bool is_product = einsum.form->product_pattern() != nullptr && factors.size() == 2;
    // The product that weighs the values ends it.
    is_scored[einsum.tensors[0]] = is_product ? !follows : follows;
    if (!is_product || follows) continue;
    const Region iterations = einsum.effect->iterations;
    const Box box = iterations->bounding_box();
    Wide whole = 1;
    for (const Range& range : box) whole *= range.size();
    const auto spans_sequence = [&](const Scalar& own, const Scalar& other) {
      const Indices axes = variables_in(own.variables() & ~other.variables());
      return std::ranges::any_of(axes, [&](const Index& axis) { return box[axis.as_variable()].size() >= tokens; });
    };
    // Under a window or in chunks, only the positions at the edges need travel.
    const bool is_whole = 2 * size(iterations) >= whole && spans_sequence(factors[0], factors[1]) &&
                          spans_sequence(factors[1], factors[0]);
    // A step of decoding has one query, which any device could work out for itself.
    const bool is_step = tokens == 1 && flow.program.kernels[flow.kernel(k)].name.ends_with("attention");
    if (!is_whole && !is_step) continue;
    std::array<double, 2> bytes{};
    double least = infinity;
    for (std::size_t side = 0; side < bytes.size(); ++side) {
      const TensorId tensor = einsum.tensors[factors[side].slot()];
      bytes[side] = bytes_in(flow, tensor, flow.touched(iterations, factors[side]));
      least = std::min(least, narrowest_source(flow, sources, tensor, bytes[side]));
    }
    // Libraries pass keys and values round a ring, or in decoding the queries and their results.
    found.push_back({.pattern = Pattern::AllGather,
                     .einsum = k,
                     .bytes = is_step ? 0 : least,
                     .usual_bytes = 2 * std::min(bytes[0], bytes[1])});
  }
  return found;
}

}  // namespace solbound
