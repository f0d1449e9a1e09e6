#include "solbound/einsum/precompute.h"

#include <algorithm>
#include <span>
#include <utility>

#include "solbound/einsum/sources.h"
#include "solbound/support/minimum_cut.h"

namespace solbound {
namespace {

class Precomputer {
 public:
  Precomputer(Pool& pool, const Program& program, EinsumGraph& graph)
      : pool_(pool), program_(program), graph_(graph), count_(length(program.tensors)) {}

  bool run() {
    // A call with no input may close over its operands, and then its work on them is the job.
    if (std::ranges::count(program_.tensors, Role::Input, &Tensor::role) == 0) return false;
    for (const Tensor& tensor : program_.tensors)
      has_input_.push_back(tensor.role == Role::Input || tensor.role == Role::State);
    has_input_ = dependents(program_, std::move(has_input_));
    find_fixed();
    find_precomputed();
    return choose_stored();
  }

 private:
  std::span<const TensorId> targets(const Einsum& einsum) const {
    return std::span(einsum.tensors).first(program_.statements[einsum.statement].outputs());
  }
  bool is_precomputed(const Einsum& einsum) const {
    return std::ranges::any_of(targets(einsum), [&](TensorId id) { return graph_.is_precomputed[id]; });
  }
  /// A tensor that is made from an input is still fixed if the results need no part that comes from there.
  bool is_on_input(TensorId id) const { return has_input_[id] && !is_fixed_[id]; }
  TensorId base(TensorId id) const {
    return program_.tensors[id].updates == none ? none : graph_.original[program_.tensors[id].updates];
  }

  /// The tensors that are the same in every run.
  void find_fixed() {
    const std::vector<TensorId> storages = program_.storages();
    is_fixed_.assign(count_, true);
    for (TensorId id = 0; id < count_; ++id) {
      const Tensor& first = program_.tensors[storages[id]];
      if (first.is_external() && (first.role != Role::Weight || id != storages[id]))
        is_fixed_[id] = is_fixed_[storages[id]] = false;
    }
    for (bool goes_on = true; std::exchange(goes_on, false);) {
      const auto varies = [&](TensorId id) {
        goes_on = goes_on || is_fixed_[id];
        is_fixed_[id] = false;
      };
      const auto inherit = [&](TensorId id) {
        if (base(id) != none && !is_fixed_[base(id)]) varies(id);
      };
      for (const Einsum& einsum : graph_.einsums) {
        const Statement& statement = program_.statements[einsum.statement];
        // The graph may have lost the steps by which an input reaches a recurrence.
        const bool is_fixed =
            (statement.call ? statement.call->builtin > Builtin::Random
                            : statement.loop == none || !has_input_[einsum.tensors[0]]) &&
            std::ranges::all_of(einsum.form->operands(), [&](int slot) { return is_fixed_[einsum.tensors[slot]]; });
        for (const TensorId id : targets(einsum)) is_fixed ? inherit(id) : varies(id);
      }
      for (TensorId id = 0; id < count_; ++id) inherit(id);
    }
  }

  void find_precomputed() {
    for (bool goes_on = true; std::exchange(goes_on, false);) {
      const auto feeds = [&](TensorId operand, TensorId target) {
        if (operand == none || !is_fixed_[operand] || graph_.is_precomputed[operand] ||
            program_.tensors[operand].is_external() || (!graph_.is_precomputed[target] && !is_on_input(target)))
          return;
        graph_.is_precomputed[operand] = goes_on = true;
      };
      for (auto einsum = graph_.einsums.rbegin(); einsum != graph_.einsums.rend(); ++einsum) {
        for (const TensorId target : targets(*einsum)) {
          feeds(base(target), target);
          for (const int slot : einsum->form->operands()) feeds(einsum->tensors[slot], target);
        }
      }
      for (TensorId id = count_ - 1; id >= 0; --id) {
        if (graph_.demand[id] != nullptr) feeds(base(id), id);
      }
    }
  }

  /// By tensor of the network, the elements that the run itself needs.
  std::vector<Region> needed_by_run(const std::vector<int>& nodes) const {
    std::vector<Region> needed(count_);
    const auto need = [&](TensorId id, Region region) {
      if (id != none && nodes[id] != none) needed[id] = pool_.unite(needed[id], region);
    };
    for (const Einsum& einsum : graph_.einsums) {
      if (is_precomputed(einsum)) continue;
      for (const int slot : einsum.form->operands()) need(einsum.tensors[slot], einsum.effect->reads[slot]);
    }
    for (const auto& [tensor, region] : graph_.kept) need(graph_.original[tensor], region);
    for (TensorId id = 0; id < count_; ++id) {
      if (base(id) != none && !graph_.is_precomputed[id]) need(base(id), graph_.demand[base(id)]);
    }
    return needed;
  }

  /// A tensor is two nodes. Storing it cuts the arc to the sink for what the run reads of it, and the arc between the
  /// two for the rest, from which further tensors are made.
  bool choose_stored() {
    std::vector<std::pair<TensorId, TensorId>> edges;
    for (const Einsum& einsum : graph_.einsums) {
      if (!is_precomputed(einsum)) continue;
      for (const TensorId target : targets(einsum)) {
        for (const int slot : einsum.form->operands()) edges.emplace_back(einsum.tensors[slot], target);
      }
    }
    for (TensorId id = 0; id < count_; ++id) {
      if (graph_.is_precomputed[id] && base(id) != none) edges.emplace_back(base(id), id);
    }
    std::vector<int> nodes(count_, none);
    int last_node = 0;
    for (const auto& [from, to] : edges) {
      for (const TensorId id : {from, to}) nodes[id] = nodes[id] == none ? last_node += 2 : nodes[id];
    }
    CutNetwork network(last_node + 2);
    for (const auto& [from, to] : edges) network.add(nodes[from] + 1, nodes[to]);
    const std::vector<Region> needed = needed_by_run(nodes);
    for (TensorId id = 0; id < count_; ++id) {
      if (nodes[id] == none) continue;
      const TensorType& type = program_.type(id);
      const double read = type.bytes(size(needed[id])).real();
      if (program_.tensors[id].is_external() && !program_.tensors[id].contents)
        network.add(CutNetwork::source, nodes[id]);
      network.add(nodes[id], CutNetwork::sink, read);
      network.add(nodes[id], nodes[id] + 1, std::max(type.bytes(size(graph_.demand[id])).real() - read, 0.0));
    }
    network.solve();
    bool stores = false;
    for (TensorId id = 0; id < count_; ++id) {
      if (graph_.is_precomputed[id] && nodes[id] != none && network.is_on_source_side(nodes[id]))
        graph_.is_stored[id] = stores = true;
    }
    if (stores) {
      remove_einsums(graph_, [&](const Einsum& einsum) {
        return std::ranges::any_of(targets(einsum), [&](TensorId id) { return graph_.is_stored[id]; });
      });
    }
    return stores;
  }

  Pool& pool_;
  const Program& program_;
  EinsumGraph& graph_;
  int count_;
  std::vector<bool> has_input_;
  std::vector<bool> is_fixed_;
};

}  // namespace

bool precompute_weights(Pool& pool, const Program& program, EinsumGraph& graph) {
  return Precomputer(pool, program, graph).run();
}

}  // namespace solbound
