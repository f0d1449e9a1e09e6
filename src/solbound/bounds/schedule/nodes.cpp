#include "solbound/bounds/schedule/nodes.h"

#include <algorithm>

#include "solbound/einsum/sources.h"

namespace solbound {
namespace {

constexpr int statistic_ratio = 8;

}  // namespace

Nodes::Nodes(Dataflow& flow) : flow(flow), positions_(flow.program.tensors.size(), none) {
  std::vector<bool> is_free;
  for (const Source source : find_sources(flow.program)) is_free.push_back(source == Source::Constants);
  for (int k = 0; k < length(flow.graph.einsums); ++k) {
    const Einsum& einsum = flow.einsum(k);
    const Statement& statement = flow.program.statements[einsum.statement];
    for (const TensorId target : part(einsum.tensors, 0, statement.outputs())) {
      if (statement.call && statement.call->builtin == Builtin::Random && einsum.form->operands().empty())
        is_free[target] = true;
      if (is_free[target] || flow.writers(target).back() != k) continue;
      positions_[target] = length(list);
      list.push_back({target});
    }
  }
  for (Node& node : list) add_edges(node, is_free);
  for (int k = 0; k < length(list); ++k) {
    for (const Edge& edge : list[k].edges) {
      if (of(edge.source) != none) list[of(edge.source)].last_reader = k;
    }
  }
  find_cycles();
}

void Nodes::add_edges(Node& node, const std::vector<bool>& is_free) {
  bool accumulates = false;
  for (const int writer : flow.writers(node.tensor)) {
    const Einsum& einsum = flow.einsum(writer);
    const Nest* nest = einsum.form->nest();
    if (nest == nullptr) {
      for (const int slot : einsum.form->operands())
        node.edges.push_back({einsum.tensors[slot], writer, einsum.effect->reads[slot]});
      node.is_pointwise = false;
      continue;
    }
    for (const Scalar& load : loads_.get(Key() << nest, [&] { return nest->loads(); }))
      node.edges.push_back({einsum.tensors[load.slot()], writer, einsum.effect->reads[load.slot()], &load});
    accumulates |= nest->combine != Combine::Assign;
    node.is_pointwise &= !accumulates && nest->target.is_direct();
    node.is_statistic |= accumulates && einsum.form->product_pattern() == nullptr &&
                         statistic_ratio * size(flow.graph.demand[node.tensor]) <= size(einsum.effect->iterations);
  }
  // A version that no needed iteration writes is the one before it.
  const auto resolve = [&](TensorId tensor) {
    while (flow.writers(tensor).empty() && flow.base(tensor) != none) tensor = flow.base(tensor);
    return tensor;
  };
  if (const TensorId base = flow.base(node.tensor); base != none) {
    const Region demand = flow.graph.demand[node.tensor];
    node.edges.push_back(
        {base, none, accumulates ? demand : flow.pool.subtract(demand, flow.graph.written[node.tensor])});
  }
  for (Edge& edge : node.edges) edge.source = resolve(edge.source);
  std::erase_if(node.edges, [&](const Edge& edge) {
    return edge.elements == nullptr || (of(edge.source) == none && !flow.program.tensors[edge.source].is_external()) ||
           is_free[edge.source];
  });
}

void Nodes::find_cycles() {
  for (const Block& block : flow.graph.blocks) {
    std::vector<int> members;
    bool is_cyclic = false;
    for (int k = block.first_einsum; k < block.end_einsum; ++k) {
      const Einsum& einsum = flow.einsum(k);
      const int position = einsum.form->nest() != nullptr ? of(einsum.tensors[0]) : none;
      if (position == none) continue;
      members.push_back(position);
      is_cyclic |=
          flow.program.statements[einsum.statement].loop != none ||
          std::ranges::any_of(list[position].edges, [&](const Edge& edge) { return of(edge.source) >= position; });
    }
    if (!is_cyclic) continue;
    const auto [first, last] = std::ranges::minmax(members);
    for (int k = first; k <= last; ++k) list[k].cycle = first;
  }
}

bool Nodes::updates_in_place(int position, int first) const {
  const Node& node = list[position];
  const Nest* nest = flow.einsum(flow.writers(node.tensor)[0]).form->nest();
  return !node.edges.empty() && node.edges.back().einsum == none && of(node.edges.back().source) < first &&
         nest->combine == Combine::Assign;
}

double Nodes::spill(int position, int first) const {
  const TensorId tensor = list[position].tensor;
  Region stored = flow.graph.demand[tensor];
  if (updates_in_place(position, first)) stored = flow.pool.intersect(stored, flow.graph.written[tensor]);
  return bytes(tensor, stored) - bytes(tensor, flow.pool.intersect(stored, flow.kept(tensor)));
}

}  // namespace solbound
