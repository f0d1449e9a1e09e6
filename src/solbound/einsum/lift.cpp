#include "solbound/einsum/lift.h"

#include <algorithm>
#include <utility>

#include "solbound/einsum/demand.h"

namespace solbound {
namespace {

void remove_dead(EinsumGraph& graph) {
  const auto is_dead = [](const Einsum& einsum) { return einsum.effect->iterations == nullptr; };
  int live = 0;
  for (Block& block : graph.blocks) {
    const auto begin = graph.einsums.begin();
    const auto dead = static_cast<int>(std::count_if(begin + block.first_einsum, begin + block.end_einsum, is_dead));
    block.end_einsum += live - block.first_einsum - dead;
    block.first_einsum = std::exchange(live, block.end_einsum);
  }
  std::erase_if(graph.einsums, is_dead);
}

/// Never above the true value: a dequantising scale can wait until after a sum, and to quantise is one product and a
/// cast, which rounds and saturates.
VectorOps needed_vector_ops(const Einsum& einsum, const Program& program, const std::vector<Precision>& precisions) {
  const VectorOps written = einsum.effect->vector_ops;
  const auto& nest = program.statements[einsum.statement].nest;
  if (!nest || nest->combine != Combine::Assign) return written;
  const auto is_quantised = [](DType dtype) { return dtype != DType::Bool && bits(dtype) <= 8; };
  const TensorId target = einsum.tensors[0];
  if (!is_quantised(precisions[target].dtype)) return written;
  if (!is_quantised(program.type(target).dtype)) return {};
  const auto is_wide_float = [&](int slot) { return program.type(einsum.tensors[slot]).dtype >= DType::F16; };
  return std::ranges::any_of(einsum.form->operands(), is_wide_float)
             ? std::min(written, VectorOps{narrow(size(einsum.effect->iterations))})
             : written;
}

void count_work(Pool& pool, const Program& program, const std::vector<Precision>& precisions, EinsumGraph& graph) {
  const std::vector<DType> types = vector_types(program);
  Memo<Region> formed;
  for (Einsum& einsum : graph.einsums) {
    const int kernel = program.statements[einsum.statement].kernel;
    const KernelKind kind = program.kernels[kernel].kind;
    if (kind == KernelKind::Constant) continue;
    graph.has_indirection |= einsum.effect->has_indirection;
    einsum.vector_type = types[kernel];
    einsum.vector_ops = needed_vector_ops(einsum, program, precisions);
    if (const Nest* pattern = einsum.form->product_pattern()) {
      Key key;
      key << pattern;
      for (const int slot : einsum.form->operands()) key << einsum.tensors[slot];
      Region& products = formed.get(key, [] { return nullptr; });
      const Wide before = size(products);
      products = pool.unite(products, einsum.effect->products);
      einsum.product_kind = kind == KernelKind::Plain ? Work::Kind::Product : Work::Kind::Layer;
      einsum.macs = {narrow(size(products) - before)};
      const auto is_sparse = [&](int slot) { return program.type(einsum.tensors[slot]).is_sparse; };
      if (std::ranges::any_of(einsum.form->operands(), is_sparse)) einsum.macs.value /= 2;
    }
    einsum.add_to(graph.cost.work);
  }
}

void count_bytes(const Program& program, EinsumGraph& graph) {
  for (TensorId id = 0; id < length(program.tensors); ++id) {
    if (program.tensors[id].is_external()) graph.cost.read += program.type(id).bytes(size(graph.demand[id]));
  }
  for (const auto& [tensor, region] : graph.kept) graph.cost.written += program.type(tensor).bytes(size(region));
}

}  // namespace

EinsumGraph lift(Context& context, const Program& program, const std::vector<Precision>& precisions,
                 const std::vector<Kept>& results) {
  EinsumGraph graph = simplify(context, program, precisions);
  propagate_demand(context.pool, program, results, graph);
  remove_dead(graph);
  count_work(context.pool, program, precisions, graph);
  count_bytes(program, graph);
  return graph;
}

}  // namespace solbound
