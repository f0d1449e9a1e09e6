#include "solbound/rewrite/tidy.h"

#include <algorithm>
#include <array>
#include <utility>

#include "solbound/ir/verify.h"
#include "solbound/rewrite/rules.h"

namespace solbound {
namespace {

/// Every step leaves a right program, so stopping early costs only tidiness.
constexpr int max_rounds = 200;

/// Each runs only once those before it have nothing left to do.
constexpr std::array tidying_rules{drop_identities, forward_copy,     absorb_copy,    leave_loops,
                                   hoist_statement, share_statement,  inline_summand, split_terms,
                                   hoist_factors,   share_expression, regroup_chains};

void drop_dead_lines(Draft& draft) {
  const Program& program = draft.program;
  const std::vector<TensorId> storages = program.storages();
  std::vector<bool> is_needed(storages.size());
  for (TensorId id = 0; id < length(storages); ++id) is_needed[id] = program.tensors[storages[id]].is_external();
  for (const Result& result : program.all_results()) is_needed[result.tensor] = true;
  const auto is_live = [&](const DraftLine& line) {
    return (line.place.call && line.place.call->builtin == Builtin::Opaque) ||
           std::ranges::any_of(line.written(), [&](TensorId tensor) { return is_needed[tensor]; });
  };
  // In a loop, a line can need one that follows it.
  for (std::vector<bool> before; before != is_needed;) {
    before = is_needed;
    for (int k = length(draft.lines) - 1; k >= 0; --k) {
      const DraftLine& line = draft.lines[k];
      if (!is_live(line)) continue;
      for (const TensorId tensor : line.read()) is_needed[tensor] = true;
      for (const TensorId tensor : line.written()) {
        if (const TensorId base = program.tensors[tensor].updates; base != none) is_needed[base] = true;
      }
    }
  }
  std::erase_if(draft.lines, [&](const DraftLine& line) { return !is_live(line); });
  for (TensorId id = 0; id < length(storages); ++id) {
    if (!is_needed[id] && program.tensors[id].updates != none) draft.program.tensors[id].updates = none;
  }
}

void join_unmarked_kernels(Program& program) {
  if (program.kernels.empty() || std::ranges::any_of(program.kernels, [](const Kernel& each) { return !!each.site; }))
    return;
  program.kernels = {{program.kernels.back().name}};
  for (Statement& statement : program.statements) statement.kernel = 0;
}

bool apply_everywhere(Draft& draft, bool (*rule)(Draft&, int)) {
  bool changed = false;
  for (int k = 0; k < length(draft.lines); ++k) changed |= draft.lines[k].is_nest() && rule(draft, k);
  return changed;
}

}  // namespace

Program tidied(Program program) {
  verify(bind_sizes(program));
  join_unmarked_kernels(program);
  Draft draft(std::move(program));
  drop_dead_lines(draft);
  const auto applies = [&](const auto& rule) { return apply_everywhere(draft, rule); };
  for (int round = 0; round < max_rounds && std::ranges::any_of(tidying_rules, applies); ++round)
    drop_dead_lines(draft);
  apply_everywhere(draft, drop_identities);
  return draft.finish();
}

}  // namespace solbound
