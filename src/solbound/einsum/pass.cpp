#include "solbound/einsum/pass.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "solbound/affine/effort.h"
#include "solbound/einsum/fewest_rows.h"
#include "solbound/einsum/kernel_cost.h"
#include "solbound/ir/verify.h"

namespace solbound {
namespace {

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

/// Whether it gathers from a computed tensor, of which some is then not needed.
bool leaves_rows_unpicked(const Einsum& einsum, const Program& program, const EinsumGraph& graph) {
  if (!einsum.effect->has_indirection || einsum.form->nest() == nullptr) return false;
  return std::ranges::any_of(einsum.form->nest()->loads(), [&](const Scalar& load) {
    const TensorId table = einsum.tensors[load.slot()];
    return !load.is_direct() && !program.tensors[table].is_external() && program.tensors[table].updates == none &&
           !graph.is_precomputed[table] && size(graph.demand[table]) < volume(program.type(table).shape());
  });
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
  if (std::ranges::any_of(graph.einsums,
                          [&](const Einsum& each) { return leaves_rows_unpicked(each, program, graph); }))
    found.push_back({"Rows that no index from data picks, as after non-maximum suppression, are not computed."});
  if (has_opaque)
    found.push_back({"An opaque operator is taken to need all of its operands, and to do no arithmetic.", true});
  if (graph.has_rearranged_mask)
    found.push_back({"A mask has too many parts to follow exactly, so a regular one with the same counts stands in."});
  if (graph.has_unfollowed_mask)
    found.push_back({"Where a known mask cannot be followed, it is taken to hide nothing, as one that is data.", true});
  if (std::ranges::count(graph.is_stored, true) > 0)
    found.push_back({"Work on weights alone is done beforehand, and its results are read where they are smaller."});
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

Pass::Pass(Program program, std::vector<Assumption> assumptions) {
  const MeteredAnalysis metered;
  auto state = std::make_shared<State>();
  if (!program.sizes.empty()) state->source = program;
  program = bind_sizes(std::move(program));
  if (program.source) verify(program);
  mark_routing(program);
  state->program = std::make_shared<const Program>(std::move(program));
  state->lifted = std::make_shared<const Lifted>(lift_program(state->context, state->program));

  const Program& bound = *state->program;
  const EinsumGraph& graph = state->lifted->graph;
  const std::vector<Precision> precisions = infer_precisions(bound);
  state->usage = find_usage(bound);
  state->kernel_costs = solbound::kernel_costs(state->context, bound, precisions, state->usage, state->cost_store);
  state->memory = find_memory_use(bound, state->usage);
  state->opaque = find_opaque(bound);
  state->assumptions = join(std::move(assumptions), find_assumptions(state->context, bound, graph));
  state->experts = expect_experts(bound, graph);
  if (state->experts) state->assumptions.push_back({"All tokens are taken to pick the same experts."});
  state_ = std::move(state);
}

const Lifted& Pass::fewest_rows() const {
  const std::scoped_lock locked(state_->lock);
  if (!state_->fewest_rows) {
    const MeteredAnalysis metered;
    if (std::optional<Program> changed = with_fewest_rows(program())) {
      auto fewest = std::make_shared<const Program>(*std::move(changed));
      state_->fewest_rows = std::make_shared<const Lifted>(lift_program(state_->context, std::move(fewest)));
    } else {
      state_->fewest_rows = state_->lifted;
    }
  }
  return *state_->fewest_rows;
}

const BestCase& Pass::best_case(std::shared_ptr<const BestCase> (*make)(const Pass&, Context&)) const {
  const std::scoped_lock locked(state_->lock);
  if (!state_->best_case) state_->best_case = make(*this, state_->context);
  return *state_->best_case;
}

}  // namespace solbound
