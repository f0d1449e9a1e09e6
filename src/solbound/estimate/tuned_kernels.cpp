#include "solbound/estimate/tuned_kernels.h"

#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "solbound/einsum/layers.h"

namespace solbound {
namespace {

using Kind = KernelWork::Kind;
using Nodes = std::span<const Einsum>;

/// Nodes that run as one kernel.
struct Group {
  KernelWork work;
  Work counted;
  int loop = none;
  /// Of the first product: its needed multiply-accumulates, and the tensor that has its rows.
  double first_macs = 0;
  TensorId rows = none;
  bool exponentiates = false;
  /// The most instructions outside its own loops that depend on each other, as in an unrolled loop.
  double longest_chain = 0;
  /// It has become part of another.
  int merged_into = none;
};

class Fuser {
 public:
  explicit Fuser(const Pass& pass)
      : program_(*pass.lifted().program),
        graph_(pass.graph()),
        sources_(find_sources(program_)),
        maker_(program_.tensors.size(), none),
        depth_(program_.tensors.size()) {
    for (const Einsum& einsum : graph_.einsums) {
      if (einsum.macs.value > 0) multiplying_loops_.insert(program_.outermost_loop(kernel_of(einsum).loop));
    }
  }

  std::vector<KernelWork> run() {
    const Nodes all = graph_.einsums;
    for (auto first = all.begin(), end = first; first != all.end(); first = end) {
      end = std::find_if(first, all.end(), [&](const Einsum& each) { return &kernel_of(each) != &kernel_of(*first); });
      const bool is_free = kernel_of(*first).kind == KernelKind::Constant;
      const int group = is_free ? none : place({first, end});
      group_of_.insert(group_of_.end(), end - first, group);
      for (const Einsum& einsum : Nodes(first, end)) {
        if (!is_free) extend_chain(einsum, group);
        for (int slot = 0; slot < program_.statements[einsum.statement].outputs(); ++slot)
          maker_[einsum.tensors[slot]] = group;
        if (!is_free) add(einsum, group);
      }
    }
    count_bytes();
    copy_inputs_out();
    std::vector<KernelWork> kernels;
    for (Group& group : groups_) {
      if (group.merged_into != none || group.work.bytes() == 0) continue;
      take_types(group.work, group.counted);
      group.work.serial_ops += group.work.launches * group.longest_chain;
      kernels.push_back(std::move(group.work));
    }
    return kernels;
  }

 private:
  struct Shapes {
    bool exponentiates = false;
    bool is_long_reduction = false;
    double operations = 0;
  };

  const Kernel& kernel_of(const Einsum& einsum) const {
    return program_.kernels[program_.statements[einsum.statement].kernel];
  }
  int whole(int group) const {
    return group == none || groups_[group].merged_into == none ? group : groups_[group].merged_into;
  }

  const Shapes& shapes_of(const Einsum& einsum) {
    return shapes_.get(Key() << einsum.form, [&] {
      const Nest* nest = einsum.form->nest();
      return nest == nullptr ? Shapes{}
                             : Shapes{has_exponential(*nest), is_long_reduction(*nest), step_operations(*nest)};
    });
  }

  const std::optional<MatrixProduct>& product_of(const Einsum& einsum) {
    Key key;
    key << einsum.effect;
    for (const TensorId id : einsum.tensors) key << static_cast<Int>(sources_[id]);
    return products_.get(key, [&] {
      return matrix_product(program_, sources_, *einsum.form->nest(), einsum.tensors,
                            einsum.effect->iterations->bounding_box());
    });
  }

  bool reads(Nodes nodes, int group) const {
    return group != none && std::ranges::any_of(nodes, [&](const Einsum& einsum) {
             return std::ranges::any_of(einsum.form->operands(),
                                        [&](int slot) { return maker_[einsum.tensors[slot]] == group; });
           });
  }

  /// One kernel of the source, as a group by itself.
  Group alone(Nodes nodes) {
    const Kernel& kernel = kernel_of(nodes[0]);
    Group group{.work = {.phase = kernel.phase(), .is_in_layer = !layer_of(kernel).empty()}, .loop = kernel.loop};
    // A loop without products is a scan in one kernel.
    if (!multiplying_loops_.contains(program_.outermost_loop(kernel.loop))) group.loop = none;
    KernelWork& work = group.work;
    double macs = 0;
    int last_statement = none;
    for (const Einsum& einsum : nodes) {
      const Statement& statement = program_.statements[einsum.statement];
      if (statement.nest) work.launches = steps_of(*statement.nest, length(program_.loop_path(group.loop)));
      group.exponentiates |= shapes_of(einsum).exponentiates && statement.loop == kernel.loop;
      const std::optional<MatrixProduct> product = einsum.macs.value > 0 ? product_of(einsum) : std::nullopt;
      if (!product) continue;
      macs += einsum.macs.real();
      // The cases of one statement are one product.
      if (std::exchange(last_statement, einsum.statement) != einsum.statement) work.products.push_back(*product);
      work.products.back() = std::ranges::max({work.products.back(), *product}, {}, &MatrixProduct::macs);
      if (work.products.size() > 1) continue;
      group.first_macs = macs;
      for (const int slot : einsum.form->operands()) {
        if (sources_[einsum.tensors[slot]] != Source::Weights) group.rows = einsum.tensors[slot];
      }
    }
    if (work.products.empty()) return group;
    if (group.exponentiates && work.products.size() > 1 && work.products[0].steps <= work.launches &&
        !work.products[0].has_weights) {
      merge_into_attention(work, group.first_macs, macs);
      return group;
    }
    work.kind = kernel.kind == KernelKind::Convolution ? Kind::Convolution : Kind::Product;
    if (kernel.kind == KernelKind::Recurrent) work.kind = Kind::Recurrent;
    scale_products(work, macs);
    run_in_chunks(work);
    return group;
  }

  static bool is_plain_product(const Group& group, bool has_weights) {
    return group.work.kind == Kind::Product && group.work.products.size() == 1 &&
           group.work.products[0].has_weights == has_weights;
  }

  /// Like the projections of the queries, keys and values.
  bool joins_sibling(const Group& next) {
    if (last_product_ == none || !is_plain_product(next, true) || !is_plain_product(groups_[last_product_], true))
      return false;
    MatrixProduct& known = groups_[last_product_].work.products[0];
    MatrixProduct added = next.work.products[0];
    const double columns = std::exchange(added.columns, known.columns);
    if (next.rows != groups_[last_product_].rows || added != known || known.is_routed) return false;
    known.columns += columns;
    return true;
  }

  /// Attention that is written out: a product of two activations, an exponential, and another such product.
  bool completes_attention(const Group& next) {
    if (last_product_ == none || !groups_[open_].exponentiates || !has_scores_) return false;
    Group& scores = groups_[last_product_];
    if (!is_plain_product(next, false) || !is_plain_product(scores, false)) return false;
    scores.work.products[0].depth = scores_depth_;
    merge_into_attention(scores.work, scores.first_macs, scores.first_macs + next.first_macs);
    groups_[open_].merged_into = last_product_;
    return true;
  }

  int place(Nodes nodes) {
    Group next = alone(nodes);
    if (next.work.products.empty()) {
      const bool exponentiates = next.exponentiates;
      if (open_ == none || groups_[open_].loop != next.loop || groups_[open_].work.phase != next.work.phase) {
        open_ = length(groups_);
        groups_.push_back(std::move(next));
      }
      groups_[open_].exponentiates |= exponentiates;
      has_scores_ |= reads(nodes, last_product_);
      return split_at_statistics(nodes);
    }
    const bool needs_open = reads(nodes, open_);
    const bool is_joined = needs_open ? completes_attention(next) : joins_sibling(next);
    if (needs_open) open_ = none;
    has_scores_ = false;
    if (is_joined) return last_product_;
    const auto scores =
        std::ranges::find_if(nodes, [&](const Einsum& each) { return each.macs.value > 0 && product_of(each); });
    scores_depth_ = product_of(*scores).value_or(MatrixProduct{}).depth;
    groups_.push_back(std::move(next));
    return last_product_ = length(groups_) - 1;
  }

  /// What a long reduction has read is read again after it, by another launch.
  int split_at_statistics(Nodes nodes) {
    const auto is_long = [&](const Einsum& einsum) { return shapes_of(einsum).is_long_reduction; };
    const auto reduction = std::ranges::find_if(nodes, is_long);
    if (reduction == nodes.end() || is_long(nodes.back()) || reduction->form->operands().empty()) return open_;
    const int slot = reduction->form->operands()[0];
    const TensorType& type = program_.type(reduction->tensors[slot]);
    groups_.push_back({{.passed_bytes = type.bytes(size(reduction->effect->reads[slot])).real(),
                        .launches = groups_[open_].work.launches,
                        .phase = groups_[open_].work.phase}});
    return open_;
  }

  void extend_chain(const Einsum& einsum, int group) {
    double depth = 0;
    for (const int slot : einsum.form->operands()) {
      if (maker_[einsum.tensors[slot]] == group) depth = std::max(depth, depth_[einsum.tensors[slot]]);
    }
    if (program_.statements[einsum.statement].loop == groups_[group].loop) depth += shapes_of(einsum).operations;
    depth_[einsum.tensors[0]] = depth;
    groups_[group].longest_chain = std::max(groups_[group].longest_chain, depth);
  }

  void add(const Einsum& einsum, int group) {
    einsum.add_to(groups_[group].counted);
    if (std::exchange(last_statement_, einsum.statement) == einsum.statement) return;
    const Statement& statement = program_.statements[einsum.statement];
    KernelWork& work = groups_[group].work;
    if (statement.nest && statement.loop != groups_[group].loop) work.serial_ops += serial_operations(*statement.nest);
    if (!statement.call) return;
    KernelWork further{.phase = work.phase};
    const TensorId result = einsum.tensors[0];
    add_builtin(further, program_, statement,
                static_cast<double>(size(graph_.demand[result])) /
                    static_cast<double>(std::max<Int>(volume(program_.type(result).shape()), 1)));
    work.vector_ops += further.vector_ops;
    work.factorisation_macs += further.factorisation_macs;
    work.serial_loads += further.serial_loads * work.launches;
    further.vector_ops = 0;
    further.launches = (further.launches - 1) * work.launches;
    if (further.launches > 0) groups_.push_back({std::move(further)});
  }

  void add_bytes(int group, TensorId id, double bytes, bool is_external) {
    KernelWork& work = groups_[group].work;
    if (program_.tensors[id].role == Role::Weight || sources_[id] == Source::Weights) {
      work.weight_bytes += bytes;
      work.experts.add(program_.type(id));
    } else {
      (is_external ? work.external_bytes : work.passed_bytes) += bytes;
    }
  }

  void count_bytes() {
    std::map<std::pair<int, TensorId>, Wide> read;
    for (int k = 0; k < length(graph_.einsums); ++k) {
      const Einsum& einsum = graph_.einsums[k];
      if (group_of_[k] == none) continue;
      for (const int slot : einsum.form->operands())
        read[{whole(group_of_[k]), einsum.tensors[slot]}] += size(einsum.effect->reads[slot]);
    }
    std::vector<bool> leaves(maker_.size());
    std::vector<bool> is_kept(maker_.size());
    for (const Kept& kept : graph_.kept) is_kept[graph_.original[kept.tensor]] = true;
    const std::vector<TensorId> storages = program_.storages();
    for (const auto& [where, elements] : read) {
      const auto [group, id] = where;
      const bool is_external = program_.tensors[storages[id]].is_external();
      const bool is_own = whole(maker_[id]) == group;
      if ((is_own || maker_[id] == none) && !is_external) continue;
      leaves[id] = leaves[id] || !is_own;
      const Wide own = is_own ? size(graph_.written[id]) : 0;
      const Wide needed = std::max<Wide>(std::min(elements, size(graph_.demand[id])) - own, 0);
      add_bytes(group, id, program_.type(id).bytes(needed).real(), is_external);
    }
    for (TensorId id = 0; id < length(maker_); ++id) {
      if (maker_[id] == none || (!leaves[id] && !is_kept[id])) continue;
      const Wide written = std::min(size(graph_.written[id]), size(graph_.demand[id]));
      add_bytes(whole(maker_[id]), id, program_.type(id).bytes(written).real(), is_kept[id]);
    }
  }

  /// The graph has no node for a result that is a copy of an input.
  void copy_inputs_out() {
    double bytes = 0;
    for (const auto& [tensor, region] : graph_.kept) {
      const TensorId source = graph_.original[tensor];
      if (source != tensor && maker_[source] == none) bytes += 2 * program_.type(tensor).bytes(size(region)).real();
    }
    if (open_ == none) groups_.emplace_back();
    groups_[open_ == none ? length(groups_) - 1 : open_].work.external_bytes += bytes;
  }

  const Program& program_;
  const EinsumGraph& graph_;
  std::vector<Source> sources_;
  std::vector<Group> groups_;
  std::set<int> multiplying_loops_;
  /// By node, and by tensor the group that writes it last.
  std::vector<int> group_of_;
  std::vector<int> maker_;
  /// By tensor, the dependent instructions of its group that lead to it.
  std::vector<double> depth_;
  /// The group without products that nothing has read yet, which can still grow.
  int open_ = none;
  int last_product_ = none;
  int last_statement_ = none;
  /// That product's depth with no mask, and whether the open group reads its result.
  double scores_depth_ = 1;
  bool has_scores_ = false;
  Memo<Shapes> shapes_;
  Memo<std::optional<MatrixProduct>> products_;
};

}  // namespace

std::vector<KernelWork> tuned_kernels(const Pass& pass) { return Fuser(pass).run(); }

}  // namespace solbound
