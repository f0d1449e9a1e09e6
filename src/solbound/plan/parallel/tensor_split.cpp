// A matrix that is split by columns needs its input whole on every device. One that is split by rows leaves partial
// sums, which may pass through linear operators but must be added up before any other. So on every path
//
//   a use that is not linear <- linear operators <- a product <- any operators <- an earlier product
//
// a tensor is reduced (to the left of the product) or gathered (to its right), and the least traffic is a minimum cut.
#include <algorithm>

#include "solbound/plan/parallel/exchange.h"
#include "solbound/support/text.h"

namespace solbound {
namespace {

constexpr double uncuttable = infinity;

/// Dinic's maximum flow, without recursion, as a path can be as long as the program.
class CutNetwork {
 public:
  struct Arc {
    int to;
    double room;
    /// What a cut here moves.
    TensorId tensor;
    double bytes;
    bool is_gather;
  };
  static constexpr int source = 0;
  static constexpr int sink = 1;

  explicit CutNetwork(int nodes) : leaving_(nodes) {}

  void add(int from, int to, double bytes = uncuttable, TensorId tensor = none, bool is_gather = false) {
    leaving_[from].push_back(length(arcs_));
    arcs_.push_back({to, bytes, tensor, bytes, is_gather});
    leaving_[to].push_back(length(arcs_));
    arcs_.push_back({from, 0, none, 0, false});
  }

  /// Of the least cuts, the one nearest to the source.
  std::vector<Arc> least_cut() {
    while (find_levels()) saturate();
    std::vector<Arc> cut;
    for (int k = 0; k < length(arcs_); k += 2) {
      if (level_[arcs_[k + 1].to] != none && level_[arcs_[k].to] == none && arcs_[k].bytes > 0) cut.push_back(arcs_[k]);
    }
    return cut;
  }

 private:
  bool find_levels() {
    level_.assign(leaving_.size(), none);
    level_[source] = 0;
    std::vector<int> queue{source};
    for (int next = 0; next < length(queue); ++next) {
      for (const int k : leaving_[queue[next]]) {
        if (arcs_[k].room <= 0 || level_[arcs_[k].to] != none) continue;
        level_[arcs_[k].to] = level_[queue[next]] + 1;
        queue.push_back(arcs_[k].to);
      }
    }
    return level_[sink] != none;
  }

  void saturate() {
    std::vector<int> tried(leaving_.size());
    std::vector<int> path;
    while (level_[source] != none) {
      const int node = path.empty() ? source : arcs_[path.back()].to;
      if (node == sink) {
        double pushed = uncuttable;
        for (const int k : path) pushed = std::min(pushed, arcs_[k].room);
        for (const int k : path) {
          arcs_[k].room -= pushed;
          arcs_[k ^ 1].room += pushed;
        }
        path.clear();
      } else if (tried[node] == length(leaving_[node])) {
        level_[node] = none;
        if (!path.empty()) path.pop_back();
      } else if (const int k = leaving_[node][tried[node]];
                 arcs_[k].room > 0 && level_[arcs_[k].to] == level_[node] + 1) {
        path.push_back(k);
      } else {
        ++tried[node];
      }
    }
  }

  std::vector<std::vector<int>> leaving_;
  std::vector<Arc> arcs_;
  std::vector<int> level_;
};

/// 0 if a value does not depend on `tensor`, 1 if it is linear in it, and else more.
int degree_in(const Scalar& value, const Einsum& einsum, TensorId tensor) {
  if (!value.has_loads()) return 0;
  std::vector<int> degrees;
  for (const Scalar& operand : value.operands()) degrees.push_back(degree_in(operand, einsum, tensor));
  const int most = degrees.empty() ? 0 : std::ranges::max(degrees);
  switch (value.op()) {
    case Op::Load:
      return most > 0 ? 2 : int{einsum.tensors[value.slot()] == tensor};
    case Op::Add:
    case Op::Sub:
    case Op::Neg:
      return most;
    case Op::Mul:
      return std::min(degrees[0] + degrees[1], 2);
    case Op::Div:
      return degrees[1] > 0 ? 2 : most;
    case Op::Select:
      return degrees[0] > 0 ? 2 : most;
    default:
      return most > 0 ? 2 : 0;
  }
}

/// Whether a node multiplies data by a weight matrix. Weights with an axis that the data and the result share, as a
/// grouped convolution's have, can be split along that for nothing.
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

}  // namespace

Collectives tensor_collectives(Dataflow& flow, const ParallelLayout& layout) {
  const std::vector<Source> sources = find_sources(flow.program);
  const int tensors = length(sources);
  // Each tensor is two arcs: one that reducing it cuts, and one that gathering it cuts. Each product is a node.
  const auto summed = [](TensorId tensor) { return 2 + (4 * tensor); };
  const auto whole = [](TensorId tensor) { return 4 + (4 * tensor); };
  CutNetwork network(summed(tensors) + length(flow.graph.einsums));
  for (TensorId id = 0; id < tensors; ++id) {
    const double bytes = bytes_in(flow, id, flow.graph.demand[id]);
    network.add(summed(id), summed(id) + 1, bytes, id);
    network.add(whole(id), whole(id) + 1, bytes, id, true);
    if (flow.kept(id) != nullptr) network.add(CutNetwork::source, summed(id), bytes_in(flow, id, flow.kept(id)), id);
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
      return size(region) < size(flow.graph.demand[tensor]) ? bytes_in(flow, tensor, region) : uncuttable;
    };
    const bool is_product = nest->target.is_direct() && is_weight_product(flow, sources, einsum);
    const int product = summed(tensors) + k;
    if (is_product) {
      const double bytes = flow.writers(target).size() == 1
                               ? uncuttable
                               : part_of(target, flow.touched(einsum.effect->iterations, nest->target));
      network.add(summed(target) + 1, product, bytes, target);
      network.add(whole(target) + 1, CutNetwork::sink, bytes, target, true);
      origin[target] = k;
      has_products = true;
    }
    const bool adds = nest->combine == Combine::Assign || nest->combine == Combine::Sum;
    for (const int slot : einsum.form->operands()) {
      const TensorId operand = einsum.tensors[slot];
      if (sources[operand] <= Source::Weights) continue;
      const double bytes = part_of(operand, einsum.effect->reads[slot]);
      const bool is_linear = !is_product && adds && degree_in(nest->body, einsum, operand) == 1;
      network.add(is_linear ? summed(target) + 1 : CutNetwork::source, summed(operand), bytes, operand);
      network.add(is_product ? product : whole(target) + 1, whole(operand), bytes, operand, true);
      if (is_linear) origin[target] = std::max(origin[target], origin[operand]);
    }
  }
  if (!has_products)
    fail("tensor parallelism splits weight matrices, and no product here has one; try --parallel data");

  // An element that is gathered is sent once and received by all others, at best, and one that is reduced the reverse.
  // So the mean of the two directions is half of the tensor for each device of its group.
  const double groups = static_cast<double>(layout.devices()) / static_cast<double>(layout[Scheme::Tensor]);
  Collectives halves;
  for (const CutNetwork::Arc& arc : network.least_cut()) {
    const int at = arc.is_gather || origin[arc.tensor] == none ? flow.writers(arc.tensor).back() : origin[arc.tensor];
    halves.push_back(
        {Scheme::Tensor, arc.is_gather ? "all-gather" : "reduce-scatter", at, arc.bytes, arc.bytes / 2 / groups});
  }
  std::ranges::stable_sort(halves, {}, &Collective::einsum);
  Collectives found;
  for (const Collective& half : halves) {
    if (found.empty() || found.back().kind != "reduce-scatter" || half.kind != "all-gather" ||
        found.back().bytes != half.bytes) {
      found.push_back(half);
    } else {
      found.back() = {Scheme::Tensor, "all-reduce", found.back().einsum, half.bytes, 2 * half.link_bytes};
    }
  }
  return found;
}

}  // namespace solbound
