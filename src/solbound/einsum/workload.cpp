#include "solbound/einsum/workload.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "solbound/affine/effort.h"
#include "solbound/einsum/kernel_cost.h"
#include "solbound/einsum/kindest.h"
#include "solbound/einsum/lift.h"
#include "solbound/ir/verify.h"

namespace solbound {
namespace {

std::vector<Kept> result_regions(Pool& pool, const Program& program) {
  std::vector<Kept> regions;
  for (const Result& result : program.all_results()) {
    regions.push_back({result.tensor, pool.intern(Set(box_of(constants(result.extents))).image(result.subscripts))});
  }
  return regions;
}

std::vector<OpaqueOperator> find_opaque(const Program& program) {
  std::vector<OpaqueOperator> found;
  std::map<std::pair<std::string, std::string>, std::size_t> positions;
  for (const Statement& statement : program.statements) {
    if (!statement.call || statement.call->builtin != Builtin::Opaque) continue;
    const Kernel& kernel = program.kernels[statement.kernel];
    const Site site = kernel.site ? *kernel.site : Site{};
    const auto [entry, is_new] = positions.try_emplace({statement.call->label, site.source}, found.size());
    if (is_new) found.push_back({statement.call->label, site});
    ++found[entry->second].calls;
  }
  return found;
}

std::vector<Assumption> find_assumptions(const Context& context, const Program& program, const EinsumGraph& graph) {
  bool has_opaque = false;
  bool has_builtin = false;
  for (const Einsum& einsum : graph.einsums) {
    if (const auto& call = program.statements[einsum.statement].call) {
      has_opaque |= call->builtin == Builtin::Opaque;
      has_builtin |= call->builtin != Builtin::Opaque && call->builtin != Builtin::Empty;
    }
  }
  std::vector<Assumption> found;
  if (graph.has_indirection)
    found.push_back({"Gathers and scatters with unknown indices are taken to touch distinct rows.", true});
  if (has_opaque)
    found.push_back({"An opaque operator is taken to need all of its operands, and to do no arithmetic.", true});
  if (!context.known.complete())
    found.push_back({"A mask has too many parts to follow, so some of its zeros are taken as dense values.", true});
  if (context.known.has_finite_masks())
    found.push_back({"A mask that fills with -10,000 or less is taken to fill with minus infinity."});
  if (std::ranges::any_of(program.tensors, [](const Tensor& tensor) { return tensor.type->is_sparse; }))
    found.push_back({"The device is taken to skip the zeros of 2:4 sparse tensors, at twice its dense peak."});
  if (has_builtin)
    found.push_back(
        {"Sorts, transforms and factorisations are counted at one operation an element, and random draws at none."});
  if (!context.pool.exact())
    found.push_back(
        {"Some demand could not be found exactly; the work and bytes that follow from it are counted low."});
  return found;
}

}  // namespace

Workload::Workload(Program program, std::vector<Assumption> assumptions) {
  const MeteredAnalysis metered;
  auto state = std::make_shared<State>();
  if (!program.sizes.empty()) state->source = program;
  state->program = bind_sizes(std::move(program));
  const Program& bound = state->program;
  if (bound.source) verify(bound);
  mark_routing(state->program);

  const std::vector<Precision> precisions = infer_precisions(bound);
  state->graph = lift(state->context, bound, precisions, result_regions(state->context.pool, bound));
  state->usage = find_usage(bound);
  state->kernel_costs = solbound::kernel_costs(state->context, bound, precisions, state->usage, state->cost_store);
  state->memory = find_memory_use(bound, state->usage);
  state->opaque = find_opaque(bound);
  state->assumptions = join(std::move(assumptions), find_assumptions(state->context, bound, state->graph));
  state->experts = expect_experts(bound, state->graph);
  if (state->experts) state->assumptions.push_back({"All tokens are taken to pick the same experts."});
  state_ = std::move(state);
}

const Lifted* Workload::kindest() const {
  const std::scoped_lock locked(state_->kindest_lock);
  if (std::optional<Program> changed = state_->is_kindest_known ? std::nullopt : at_its_kindest(program())) {
    const MeteredAnalysis metered;
    Context& context = state_->context;
    EinsumGraph graph = lift(context, *changed, infer_precisions(*changed), result_regions(context.pool, *changed));
    state_->kindest = Lifted{*std::move(changed), std::move(graph)};
  }
  state_->is_kindest_known = true;
  return state_->kindest ? &*state_->kindest : nullptr;
}

bool Workload::is_training() const {
  return std::ranges::any_of(program().kernels, [](const Kernel& kernel) { return kernel.phase() != Phase::Forward; });
}

}  // namespace solbound
