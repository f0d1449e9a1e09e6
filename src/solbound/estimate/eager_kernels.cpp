#include "solbound/estimate/eager_kernels.h"

#include <algorithm>
#include <map>
#include <span>

#include "solbound/einsum/layers.h"

namespace solbound {
namespace {

using Kind = KernelWork::Kind;

/// All but where its bytes are, which differs between kernels of equal cost.
KernelWork arithmetic_of(const Program& program, const std::vector<Source>& sources,
                         std::span<const Statement> statements, const Cost& cost) {
  const Kernel& kernel = program.kernels[statements[0].kernel];
  KernelWork work{.passed_bytes = cost.bytes().real()};
  take_types(work, cost.work);
  const double macs = cost.work.macs().real();
  bool exponentiates = false;
  bool reads_twice = false;
  bool has_steps = false;
  double score_share = 0;
  for (const Statement& statement : statements) {
    if (!statement.nest) {
      work.kind = statement.call->builtin > Builtin::Random ? Kind::Reduction : work.kind;
      continue;
    }
    const Nest& nest = *statement.nest;
    work.launches = steps_of(nest, length(program.loop_path(kernel.loop)));
    has_steps |= statement.loop != kernel.loop;
    if (statement.loop != kernel.loop) work.serial_ops += serial_operations(nest);
    work.serial_loads += work.launches * scan_loads(nest);
    if (nest.combine != Combine::Assign && work.kind != Kind::Scan)
      work.kind = nest.axes_of(AxisKind::Scan) != 0 ? Kind::Scan : Kind::Reduction;
    if (const auto product =
            macs > 0 ? matrix_product(program, sources, nest, statement.tensors, nest.box()) : std::nullopt) {
      work.products.push_back(*product);
      score_share += product->macs() / work.products[0].macs();
    } else {
      reads_twice |= is_long_reduction(nest);
    }
    exponentiates |= !work.products.empty() && has_exponential(nest);
  }
  if (work.products.empty()) {
    // The statistics of a large slice take a pass of their own.
    if (reads_twice && 2 * cost.written.real() >= cost.read.real()) work.passed_bytes += cost.read.real();
    work.vector_ops += 2 * macs;
    for (const Statement& statement : statements) {
      if (statement.call) add_builtin(work, program, statement);
    }
  } else if (exponentiates && work.products.size() > 1 && !has_steps && !work.products[0].has_weights) {
    merge_into_attention(work, macs / score_share, macs);
  } else {
    work.kind = kernel.kind == KernelKind::Convolution ? Kind::Convolution : Kind::Product;
    if (kernel.kind == KernelKind::Recurrent) work.kind = Kind::Recurrent;
    scale_products(work, macs);
    run_in_chunks(work);
    if (work.kind == Kind::Convolution && work.products.size() == 1 && work.vector_ops > 0)
      work.biased_bytes = cost.written.real();
  }
  return work;
}

void place_bytes(const Pass& pass, const std::vector<Source>& sources, std::span<const Statement> statements,
                 const Cost& cost, bool is_training, KernelWork& work) {
  const Program& program = pass.program();
  std::vector<TensorId> tensors;
  for (const Statement& statement : statements)
    tensors.insert(tensors.end(), statement.tensors.begin(), statement.tensors.end());
  std::ranges::sort(tensors);
  tensors.erase(std::unique(tensors.begin(), tensors.end()), tensors.end());
  for (const TensorId id : tensors) {
    const Tensor& tensor = program.tensors[id];
    // A training step casts its weights, and the casts do not shrink with the batch.
    const bool is_weight =
        tensor.role == Role::Weight || (sources[id] == Source::Weights && pass.usage()[id].escapes && is_training);
    if (!is_weight && !tensor.is_external() && !pass.usage()[id].is_result && tensor.updates == none) continue;
    const double bytes = std::min({tensor.type->bytes().real(), cost.bytes().real(), work.passed_bytes});
    (is_weight ? work.weight_bytes : work.external_bytes) += bytes;
    work.passed_bytes -= bytes;
    if (tensor.role == Role::Weight) work.experts.add(*tensor.type);
  }
}

}  // namespace

std::vector<KernelWork> eager_kernels(const Pass& pass) {
  const Program& program = pass.program();
  std::vector<KernelWork> kernels(program.kernels.size(), KernelWork{.launches = 0});
  const std::vector<Source> sources = find_sources(program);
  const bool is_training = pass.is_training();
  // Equal kernels share their cost.
  std::map<const Cost*, KernelWork> known;
  for (auto first = program.statements.begin(), end = first; first != program.statements.end(); first = end) {
    end = std::find_if(first, program.statements.end(),
                       [&](const Statement& each) { return each.kernel != first->kernel; });
    const Cost& cost = *pass.kernel_costs()[first->kernel];
    if (cost.bytes().value == 0) continue;
    auto found = known.find(&cost);
    if (found == known.end()) found = known.emplace(&cost, arithmetic_of(program, sources, {first, end}, cost)).first;
    KernelWork& work = kernels[first->kernel] = found->second;
    work.phase = program.kernels[first->kernel].phase();
    work.is_in_layer = !layer_of(program.kernels[first->kernel]).empty();
    place_bytes(pass, sources, {first, end}, cost, is_training, work);
  }
  return kernels;
}

}  // namespace solbound
