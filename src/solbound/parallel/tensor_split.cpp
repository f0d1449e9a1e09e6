// A matrix that is split by columns needs its input whole on every device. One that is split by rows leaves partial
// sums, which may pass through linear operators but must be added up before any other. So on every path
//
//   a use that is not linear <- linear operators <- a product <- any operators <- an earlier product
//
// a tensor is reduced (to the left of the product) or gathered (to its right), and the least traffic is a minimum cut.
#include <algorithm>

#include "solbound/ir/degree.h"
#include "solbound/parallel/exchange.h"
#include "solbound/support/minimum_cut.h"
#include "solbound/support/text.h"

namespace solbound {
namespace {

constexpr double uncuttable = CutNetwork::uncuttable;

/// An arc that can be cut, and what a cut there moves.
struct Crossing {
  int arc;
  TensorId tensor;
  double bytes;
  bool is_gather;
};

bool has_experts(const Dataflow& flow, const Einsum& einsum) {
  return std::ranges::any_of(einsum.form->operands(),
                             [&](int slot) { return flow.program.type(einsum.tensors[slot]).routing.has_value(); });
}

/// By tensor, whether it is a low-rank adapter or a cast of one. Trainers keep those whole, so they need no exchange.
std::vector<bool> find_adapters(const Dataflow& flow, const std::vector<Source>& sources) {
  std::vector<bool> found;
  found.reserve(sources.size());
  for (const Tensor& tensor : flow.program.tensors) found.push_back(tensor.is_adapter());
  for (const Einsum& einsum : flow.graph.einsums) {
    const auto is_adapter = [&](int slot) -> bool { return found[einsum.tensors[slot]]; };
    if (sources[einsum.tensors[0]] == Source::Weights && !einsum.form->operands().empty() &&
        std::ranges::all_of(einsum.form->operands(), is_adapter))
      found[einsum.tensors[0]] = true;
  }
  return found;
}

/// A sum that is scattered and then gathered is one all-reduce.
Transfers paired(Transfers halves) {
  std::ranges::stable_sort(halves, {}, &Transfer::einsum);
  Transfers found;
  for (const Transfer& half : halves) {
    if (found.empty() || found.back().pattern != Pattern::ReduceScatter || half.pattern != Pattern::AllGather ||
        found.back().bytes != half.bytes) {
      found.push_back(half);
    } else {
      found.back().pattern = Pattern::AllReduce;
    }
  }
  return found;
}

Transfers least_transfers(Dataflow& flow, bool splits_experts, double least_width) {
  const auto sent = [&](TensorId tensor, Region region) {
    return static_cast<double>(size(region)) * std::max(flow.width(tensor), least_width);
  };
  const std::vector<Source> sources = find_sources(flow.program);
  const std::vector<bool> adapters = find_adapters(flow, sources);
  const int tensors = length(sources);
  // Each tensor is two arcs: one that reducing it cuts, and one that gathering it cuts. Each product is a node.
  const auto summed = [](TensorId tensor) { return 2 + (4 * tensor); };
  const auto whole = [](TensorId tensor) { return 4 + (4 * tensor); };
  CutNetwork network(summed(tensors) + length(flow.graph.einsums));
  std::vector<Crossing> crossings;
  const auto add = [&](int from, int to, double bytes, TensorId tensor, bool is_gather = false) {
    crossings.push_back({network.add(from, to, bytes), tensor, bytes, is_gather});
  };
  for (TensorId id = 0; id < tensors; ++id) {
    const double bytes = sent(id, flow.graph.demand[id]);
    add(summed(id), summed(id) + 1, bytes, id);
    add(whole(id), whole(id) + 1, bytes, id, true);
    if (flow.kept(id) != nullptr) add(CutNetwork::source, summed(id), sent(id, flow.kept(id)), id);
  }
  // By tensor, the last product whose partial sums it could hold.
  std::vector<int> origin(tensors, none);
  bool has_products = false;
  for (int k = 0; k < length(flow.graph.einsums); ++k) {
    const Einsum& einsum = flow.einsum(k);
    const Nest* nest = einsum.form->nest();
    if (nest == nullptr) continue;
    const TensorId target = einsum.tensors[0];
    const auto part_of = [&](TensorId tensor, Region region) {
      return size(region) < size(flow.graph.demand[tensor]) ? sent(tensor, region) : uncuttable;
    };
    const bool has_matrix = nest->target.is_direct() && is_weight_product(flow, sources, einsum);
    const bool is_product = has_matrix && (splits_experts || !has_experts(flow, einsum)) &&
                            std::ranges::none_of(einsum.tensors, [&](TensorId id) -> bool { return adapters[id]; });
    has_products |= has_matrix;
    const int product = summed(tensors) + k;
    if (is_product) {
      const double bytes = flow.writers(target).size() == 1
                               ? uncuttable
                               : part_of(target, flow.touched(einsum.effect->iterations, nest->target));
      add(summed(target) + 1, product, bytes, target);
      add(whole(target) + 1, CutNetwork::sink, bytes, target, true);
      origin[target] = k;
    }
    const bool adds = nest->combine == Combine::Assign || nest->combine == Combine::Sum;
    for (const int slot : einsum.form->operands()) {
      const TensorId operand = einsum.tensors[slot];
      if (sources[operand] <= Source::Weights) continue;
      const double bytes = part_of(operand, einsum.effect->reads[slot]);
      const auto is_operand = [&](int each) { return einsum.tensors[each] == operand; };
      const bool is_linear = !is_product && adds && degree_in(nest->body, is_operand, Selections::AreLinear) == 1;
      add(is_linear ? summed(target) + 1 : CutNetwork::source, summed(operand), bytes, operand);
      add(is_product ? product : whole(target) + 1, whole(operand), bytes, operand, true);
      if (is_linear) origin[target] = std::max(origin[target], origin[operand]);
    }
  }
  if (!has_products)
    fail("tensor parallelism splits weight matrices, and no product here has one; try --parallel data");

  Transfers halves;
  network.solve();
  for (const Crossing& arc : crossings) {
    if (arc.bytes == 0 || !network.is_cut(arc.arc)) continue;
    const int at = arc.is_gather || origin[arc.tensor] == none ? flow.writers(arc.tensor).back() : origin[arc.tensor];
    halves.push_back({arc.is_gather ? Pattern::AllGather : Pattern::ReduceScatter, at, arc.bytes});
  }
  return paired(std::move(halves));
}

}  // namespace

bool is_weight_product(Dataflow& flow, const std::vector<Source>& sources, const Einsum& einsum) {
  if (einsum.form->product_pattern() == nullptr) return false;
  const Nest& nest = *einsum.form->nest();
  VariableMask of_weights = 0;
  VariableMask of_data = 0;
  const Access& access = flow.access(einsum);
  bool has_matrix = false;
  for (const Scalar& load : nest.body.loads()) {
    VariableMask axes = 0;
    for (const Index& subscript : load.direct_subscripts()) axes |= subscript.variables() & access.axes;
    const Source source = sources[einsum.tensors[load.slot()]];
    if (source == Source::Weights && (axes & access.reduced) != 0 && (axes & ~access.reduced) != 0) {
      has_matrix = true;
      of_weights |= axes;
    }
    if (source > Source::Weights) of_data |= axes;
  }
  // Layers that a loop runs are stacked along its index, which nothing can split.
  const VariableMask shared = of_weights & of_data & nest.target.variables() & ~nest.axes_of(AxisKind::Sequential);
  return has_matrix && of_data != 0 && shared == 0;
}

Transfers tensor_transfers(Dataflow& flow, bool splits_experts) { return least_transfers(flow, splits_experts, 0); }

// A sum that is added up on every device spares the small exchanges after it, such as those of latent attention.
Transfers usual_tensor_transfers(Dataflow& flow) {
  Transfers found;
  double spare = 0;
  for (const Transfer& each : least_transfers(flow, true, 2)) {
    if (each.pattern != Pattern::AllReduce && 1.5 * each.bytes < spare) {
      spare -= each.bytes / 2;
      continue;
    }
    spare = each.pattern == Pattern::ReduceScatter ? each.bytes : 0;
    found.push_back(each);
    if (spare > 0) found.back().pattern = Pattern::AllReduce;
  }
  return found;
}

}  // namespace solbound
