#include "solbound/rewrite/best_case/fewer_products.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <map>
#include <optional>
#include <tuple>

#include "solbound/einsum/fold.h"
#include "solbound/einsum/product.h"

namespace solbound {
namespace {

/// Gives each contraction the share of its MACs that `needed` products are of its iterations.
void scale_products(EinsumGraph& graph, const std::function<Wide(const Einsum&)>& needed) {
  for (Einsum& einsum : graph.einsums) {
    if (einsum.macs.value == 0) continue;
    const Wide all = size(einsum.effect->iterations);
    if (const Wide left = needed(einsum); left < all) einsum.macs = {narrow(einsum.macs.value * left / all)};
  }
}

Wide products_in_sums(const Nest& nest, const Set& iterations) {
  const VariableMask summed = nest.reduction_axes() & nest.long_axes();
  if (summed == 0 || 2 * iterations.size() > volume(nest.box())) return iterations.size();
  return iterations.image(variables_in(nest.long_axes() & ~summed)).size() == iterations.size() ? 0 : iterations.size();
}

/// In a convolution and its gradients, one of the three tensors has a subscript such as `position + tap`, and the other
/// two have one of those axes each.
Wide fast_products(const Nest& nest, const Set& iterations) {
  const std::optional<Factors> product = contracted_factors(nest);
  Wide least = iterations.size();
  if (!product) return least;
  const std::array<Scalar, 3> tensors{product->left, product->right, nest.target};
  for (int k = 0; k < 3; ++k) {
    const VariableMask one = tensors[(k + 1) % 3].variables();
    const VariableMask other = tensors[(k + 2) % 3].variables();
    const auto is_window = [&](const Index& subscript) {
      const VariableMask axes = subscript.variables() & nest.long_axes();
      return (axes & one) != 0 && (axes & other) != 0 && (axes & one & other) == 0;
    };
    for (const Scalar& load : tensors[k].loads()) {
      if (!load.is_direct() || std::ranges::none_of(load.direct_subscripts(), is_window)) continue;
      const Indices channels = variables_in(nest.long_axes() & ~load.variables());
      least = std::min(least, iterations.image(join(load.direct_subscripts(), channels)).size());
    }
  }
  return least;
}

/// Of a tensor that is only copied from others, as reflected padding and `im2col` are.
struct Repeats {
  /// Its different values, as a share of the elements that are needed.
  double distinct_share = 1;
  bool has_windows = false;
};

/// By tensor. The versions of a temporary count as one, since circular padding fills one in several steps.
std::vector<Repeats> find_repeats(const Program& program, const EinsumGraph& graph) {
  std::vector<TensorId> storages = program.storages();
  for (TensorId id = 0; id < length(storages); ++id) {
    if (program.tensors[storages[id]].is_external()) storages[id] = id;
  }
  const auto is_copy = [](const Nest* nest) {
    return nest->combine == Combine::Assign && nest->body.is_direct() && nest->target.is_direct();
  };
  std::map<TensorId, std::vector<const Einsum*>> writers;
  for (const Einsum& einsum : graph.einsums) {
    if (einsum.form->nest() != nullptr) writers[storages[einsum.tensors[0]]].push_back(&einsum);
  }
  std::vector<Repeats> repeats(graph.demand.size());
  for (const auto& [target, copies] : writers) {
    if (!std::ranges::all_of(copies, [&](const Einsum* each) { return is_copy(each->form->nest()); })) continue;
    double written = 0;
    std::map<TensorId, double> read;
    for (const Einsum* copy : copies) {
      const Nest& nest = *copy->form->nest();
      const TensorId source = copy->tensors[nest.body.slot()];
      const double elements = static_cast<double>(size(copy->effect->reads[nest.body.slot()]));
      const double points = static_cast<double>(size(copy->effect->iterations));
      const auto is_window = [&](const Index& each) { return std::popcount(each.variables() & nest.long_axes()) > 1; };
      written += points;
      if (storages[source] == target) continue;
      read[source] = std::min(read[source] + elements, static_cast<double>(size(graph.demand[source])));
      repeats[target].has_windows |= repeats[storages[source]].has_windows ||
                                     (elements < points && (nest.long_axes() & ~nest.body.variables()) == 0 &&
                                      std::ranges::any_of(nest.body.direct_subscripts(), is_window));
    }
    double distinct = 0;
    for (const auto& [source, elements] : read) distinct += elements * repeats[storages[source]].distinct_share;
    repeats[target].distinct_share = std::min(distinct / written, 1.0);
  }
  for (TensorId id = 0; id < length(storages); ++id) repeats[id] = repeats[storages[id]];
  return repeats;
}

/// Follows the factors of a contraction back through copies, casts and scales.
class FactorOrigins {
 public:
  explicit FactorOrigins(const EinsumGraph& graph) : steps_(graph.demand.size()), roots_(graph.demand.size()) {
    std::vector<int> writers(roots_.size());
    for (TensorId id = 0; id < length(roots_); ++id) roots_[id] = id;
    for (const Einsum& einsum : graph.einsums) {
      if (einsum.form->nest() != nullptr) ++writers[einsum.tensors[0]];
    }
    for (const Einsum& einsum : graph.einsums) {
      const Nest* nest = einsum.form->nest();
      if (nest == nullptr || writers[einsum.tensors[0]] != 1) continue;
      if (const Scalar* load = scaled_loads_.get(Key() << nest, [&] { return scaled_load(*nest); })) {
        steps_[einsum.tensors[0]] = {einsum.tensors[load->slot()], load};
        roots_[einsum.tensors[0]] = roots_[einsum.tensors[load->slot()]];
      }
    }
  }

  TensorId root(TensorId tensor) const { return roots_[tensor]; }

  Indices subscripts_in_root(TensorId tensor, Indices subscripts) const {
    for (; tensor != roots_[tensor]; tensor = steps_[tensor].first)
      subscripts = substitute(steps_[tensor].second->direct_subscripts(), subscripts);
    return subscripts;
  }

 private:
  /// The one load of a pointwise nest that is not broadcast, if the others only scale it.
  static const Scalar* scaled_load(const Nest& nest) {
    const Scalar whole = Scalar::load(0, variables_from(0, length(nest.axes)));
    if (nest.combine != Combine::Assign || nest.target != fold(whole, nest.box())) return nullptr;
    const auto is_broadcast = [&](const Scalar& value) { return (nest.long_axes() & ~value.variables()) != 0; };
    const Scalar* value = &nest.body;
    while (value->op() == Op::Mul || value->op() == Op::Div) {
      const bool is_left = is_broadcast((*value)[1]);
      if (!is_left && (value->op() == Op::Div || !is_broadcast((*value)[0]))) return nullptr;
      value = &(*value)[is_left ? 0 : 1];
    }
    return value->is_direct() ? value : nullptr;
  }

  /// By tensor, its operand and the load of that.
  std::vector<std::pair<TensorId, const Scalar*>> steps_;
  std::vector<TensorId> roots_;
  Memo<const Scalar*> scaled_loads_;
};

Wide unordered_pairs(const Set& iterations, const Indices& left, const Indices& right) {
  const Set pairs = iterations.image(join(left, right));
  Indices is_diagonal;
  for (int k = 0; k < length(left); ++k) {
    const Index difference = Index::variable(k) - Index::variable(k + length(left));
    is_diagonal = join(std::move(is_diagonal), {difference, -difference});
  }
  const Set both_ways = pairs & iterations.image(join(right, left));
  // Too few mirrored pairs would err upward.
  if (!both_ways.exact()) return pairs.size() / 2;
  return pairs.size() - ((both_ways.size() - pairs.where(is_diagonal).size()) / 2);
}

/// The two axes of the result whose exchange turns one factor into the other, if there are such.
std::optional<std::pair<int, int>> mirrored_axes(const Nest& nest, const Indices& left, const Indices& right) {
  if (!nest.target.is_direct()) return std::nullopt;
  const Indices target = nest.target.direct_subscripts();
  for (int row = 0; row < length(target); ++row) {
    for (int column = 0; column < row; ++column) {
      if (target[row].as_variable() < 0 || target[column].as_variable() < 0) continue;
      Indices swapped = variables_from(0, length(nest.axes));
      std::swap(swapped[target[row].as_variable()], swapped[target[column].as_variable()]);
      if (left != right && substitute(left, swapped) == right) return std::pair(row, column);
    }
  }
  return std::nullopt;
}

}  // namespace

void drop_lone_products(EinsumGraph& graph) {
  for (Einsum& einsum : graph.einsums) {
    if (einsum.narrower_type == DType::Bool) einsum.macs = {};
  }
  Memo<Wide> counts;
  scale_products(graph, [&](const Einsum& einsum) {
    return counts.get(Key() << einsum.effect,
                      [&] { return products_in_sums(*einsum.form->nest(), *einsum.effect->iterations); });
  });
}

void multiply_before_gathers(EinsumGraph& graph) {
  // By tensor that is gathered, the size of its table.
  std::map<TensorId, Wide> tables;
  for (const Einsum& einsum : graph.einsums) {
    const Nest* nest = einsum.form->nest();
    if (nest != nullptr && nest->combine == Combine::Assign && nest->body.op() == Op::Load && !nest->body.is_direct())
      tables[einsum.tensors[0]] = volume(einsum.form->type(nest->body.slot()).shape());
  }
  if (tables.empty()) return;
  scale_products(graph, [&](const Einsum& einsum) {
    const Nest& nest = *einsum.form->nest();
    const Wide all = size(einsum.effect->iterations);
    const std::optional<Factors> product = contracted_factors(nest);
    if (!product ||
        (product->left.variables() & product->right.variables() & nest.long_axes() & ~nest.reduction_axes()) != 0)
      return all;
    for (const Scalar& factor : {product->left, product->right}) {
      const auto table = factor.is_direct() ? tables.find(einsum.tensors[factor.slot()]) : tables.end();
      const Wide read = table == tables.end() ? 0 : size(einsum.effect->reads[factor.slot()]);
      if (read > 0 && table->second < read) return all / read * table->second;
    }
    return all;
  });
}

void convolve_fast(const Program& program, EinsumGraph& graph) {
  const std::vector<Repeats> repeats = find_repeats(program, graph);
  Memo<Wide> counts;
  scale_products(graph, [&](const Einsum& einsum) {
    const Set& iterations = *einsum.effect->iterations;
    const Wide fast =
        counts.get(Key() << einsum.effect, [&] { return fast_products(*einsum.form->nest(), iterations); });
    double share = 1;
    for (const int slot : einsum.form->operands()) {
      const Repeats& operand = repeats[einsum.tensors[slot]];
      if (operand.has_windows || fast < iterations.size()) share = std::min(share, operand.distinct_share);
    }
    return share == 1 ? fast : static_cast<Wide>(std::llround(static_cast<double>(fast) * share));
  });
}

void share_symmetric_products(EinsumGraph& graph) {
  const FactorOrigins origins(graph);
  // By tensor, two axes that can be swapped.
  std::map<TensorId, std::pair<int, int>> mirrors;
  std::map<std::tuple<Region, Indices, Indices>, Wide> counts;
  const auto pairs = [&](Region iterations, const Indices& left, const Indices& right) {
    const auto [entry, is_new] = counts.try_emplace({iterations, left, right});
    if (is_new) entry->second = unordered_pairs(*iterations, left, right);
    return entry->second;
  };
  scale_products(graph, [&](const Einsum& einsum) {
    const Set& iterations = *einsum.effect->iterations;
    const Nest& nest = *einsum.form->nest();
    const std::optional<Factors> product = contracted_factors(nest);
    if (!product || !product->left.is_direct() || !product->right.is_direct()) return iterations.size();
    const TensorId left_tensor = einsum.tensors[product->left.slot()];
    const TensorId right_tensor = einsum.tensors[product->right.slot()];
    const TensorId root = origins.root(left_tensor);
    if (root != origins.root(right_tensor)) return iterations.size();
    const Indices left = origins.subscripts_in_root(left_tensor, product->left.direct_subscripts());
    Indices right = origins.subscripts_in_root(right_tensor, product->right.direct_subscripts());
    Wide least = pairs(&iterations, left, right);
    if (const auto known = mirrors.find(root); known != mirrors.end() && !mirrored_axes(nest, left, right)) {
      std::swap(right[known->second.first], right[known->second.second]);
      least = std::min(least, pairs(&iterations, left, right));
    }
    if (const auto axes = mirrored_axes(nest, left, right)) mirrors[einsum.tensors[0]] = *axes;
    return least;
  });
}

}  // namespace solbound
