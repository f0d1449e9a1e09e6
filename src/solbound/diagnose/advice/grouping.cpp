#include "solbound/diagnose/advice/grouping.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "solbound/bounds/proof/proof.h"

namespace solbound {

KernelGroups::KernelGroups(const Program& program)
    : program_(program),
      group_of_(program.kernels.size()),
      members_(group_of_.size()),
      producers_(group_of_.size()),
      consumers_(group_of_.size()),
      followers_(group_of_.size()),
      barred_(group_of_.size()),
      is_fusable_(group_of_.size(), true) {
  std::iota(group_of_.begin(), group_of_.end(), 0);
  for (const int kernel : group_of_) members_[kernel] = {kernel};
  const std::vector<TensorId> storages = program.storages();
  Edges writers(storages.size());
  // By storage, the kernels that have used it since it was last written, and that writer.
  Edges users(storages.size());
  const auto link = [](std::vector<int>& list, int kernel) {
    if (list.empty() || list.back() != kernel) list.push_back(kernel);
  };
  for (const Statement& statement : program.statements) {
    const int kernel = statement.kernel;
    const Kernel& whole = program.kernels[kernel];
    const bool is_simple =
        statement.nest ? statement.nest->target.is_direct()
                       : statement.call->builtin == Builtin::Random || statement.call->builtin == Builtin::Empty;
    if (!is_simple || statement.loop != whole.loop || whole.kind == KernelKind::Constant) is_fusable_[kernel] = false;
    for (const Scalar& load : statement.nest ? statement.nest->body.loads() : std::vector<Scalar>{}) {
      if (load.is_direct()) continue;
      for (const int writer : writers[statement.tensors[load.slot()]]) link(barred_[writer], kernel);
    }
    for (int slot = length(statement.tensors) - 1; slot >= 0; --slot) {
      const TensorId tensor = statement.tensors[slot];
      std::vector<int>& used = users[storages[tensor]];
      if (slot < statement.outputs()) {
        for (const int user : std::exchange(used, {})) link(followers_[user], kernel);
        link(writers[tensor], kernel);
      } else {
        for (const int writer : writers[tensor]) {
          link(producers_[kernel], writer);
          link(consumers_[writer], kernel);
          link(followers_[writer], kernel);
        }
      }
      link(used, kernel);
    }
  }
}

std::vector<int> KernelGroups::neighbours(int group, const Edges& edges) const {
  std::vector<int> found;
  for (const int member : members_[group]) {
    for (const int other : edges[member]) {
      if (group_of_[other] != group) found.push_back(group_of_[other]);
    }
  }
  std::ranges::sort(found);
  found.erase(std::ranges::unique(found).begin(), found.end());
  return found;
}

bool KernelGroups::merge(const std::vector<int>& groups) {
  const int last = std::ranges::max(groups);
  const Kernel& anchor = program_.kernels[last];
  const auto is_inside = [&](int group) { return std::ranges::count(groups, group) > 0; };
  std::vector<int> all;
  for (const int group : groups) {
    const Kernel& kernel = program_.kernels[group];
    const auto is_too_early = [&](int follower) { return follower < last && !is_inside(follower); };
    if (!is_fusable_[group] || kernel.loop != anchor.loop || kernel.phase() != anchor.phase() ||
        std::ranges::any_of(neighbours(group, followers_), is_too_early) ||
        std::ranges::any_of(neighbours(group, barred_), is_inside))
      return false;
    all = join(std::move(all), members_[group]);
  }
  std::ranges::sort(all);
  for (const int group : groups) members_[group].clear();
  for (const int kernel : all) group_of_[kernel] = last;
  members_[last] = std::move(all);
  return true;
}

Program KernelGroups::applied_to(Program program) const {
  for (Statement& statement : program.statements) {
    Kernel& merged = program.kernels[group_of_[statement.kernel]];
    // The kind decides whether a contraction may use TF32.
    merged.kind = std::max(merged.kind, program.kernels[statement.kernel].kind);
    statement.kernel = group_of_[statement.kernel];
  }
  std::ranges::stable_sort(program.statements, {}, &Statement::kernel);
  return program;
}

Bytes forced_traffic(const Pass& pass, const std::vector<int>& kernels, const Device& device) {
  const Program& program = pass.program();
  Program alone{.kernels = {program.kernels[kernels.back()]}};
  if (alone.kernels[0].loop != none) return {};
  std::map<TensorId, TensorId> ids;
  const auto id_of = [&](TensorId tensor, Role role) {
    const auto [entry, is_new] = ids.try_emplace(tensor, length(alone.tensors));
    if (is_new) alone.tensors.push_back({program.tensors[tensor].type, role});
    return entry->second;
  };
  for (const int kernel : kernels) {
    for (Statement statement : std::ranges::equal_range(program.statements, kernel, {}, &Statement::kernel)) {
      for (int slot = length(statement.tensors) - 1; slot >= 0; --slot) {
        const Usage& use = pass.usage()[statement.tensors[slot]];
        const Role written = use.is_result || use.last_kernel > kernels.back() ? Role::Output : Role::Temp;
        statement.tensors[slot] = id_of(statement.tensors[slot], slot < statement.outputs() ? written : Role::Input);
      }
      // A tensor that is also written elsewhere has no meaning here, and proving nothing is safe.
      if (alone.tensors[statement.tensors[0]].is_external()) return {};
      statement.kernel = 0;
      alone.statements.push_back(std::move(statement));
    }
  }
  return total(find_bounds(Pass(std::move(alone)), device).forced);
}

}  // namespace solbound
