#include "solbound/einsum/stand_ins.h"

#include <algorithm>
#include <optional>
#include <ranges>

namespace solbound {
namespace {

enum class Share : std::uint8_t {
  All,
  Typical,  ///< Whole rows, or a large part: about as much as of the true mask
  Small,
};

/// How much is needed of the mask that an einsum applies.
Share share_needed(const Einsum& einsum) {
  if (einsum.effect->iterations == nullptr) return Share::Small;
  const Set& domain = *einsum.form->domain();
  const Set& iterations = *einsum.effect->iterations;
  if (iterations.size() == domain.size()) return Share::All;
  const StandIn& stand_in = einsum.cases->stand_in;
  const Indices axes = variables_in(stand_in.axes);
  const Wide needed = iterations.image(axes).size();
  const Wide all = domain.image(axes).size();
  if (3 * needed >= all) return needed == all ? Share::All : Share::Typical;
  const Indices rows = variables_in(stand_in.axes & ~stand_in.columns);
  const bool has_whole_rows =
      !rows.empty() && domain.preimage(rows, iterations.image(rows)).image(axes).size() == needed;
  return has_whole_rows ? Share::Typical : Share::Small;
}

/// Whether neighbours along one of `axes` read some of the same elements.
bool is_window(const Nest& nest, const Scalar& load, VariableMask axes) {
  return std::ranges::any_of(load.direct_subscripts(), [&](const Index& subscript) {
    const Index taps =
        subscript.filter([&](const Index::Term& term) { return (variables(term) & nest.reduction_axes()) != 0; });
    const Wide reach = range_of(taps, nest.box()).size();
    return std::ranges::any_of(subscript.terms(), [&](const Index::Term& term) {
      return (variables(term) & axes) != 0 && reach > std::abs(term.coefficient);
    });
  });
}

/// The axes of a nest along which only some of its target is needed.
VariableMask cut_axes(const Nest& nest, const Set& demand, const TensorType& type) {
  if (!nest.target.is_direct()) return 0;
  VariableMask axes = 0;
  for (const Index& subscript : substitute(variables_in(varying_axes(demand, type)), nest.target.direct_subscripts()))
    axes |= subscript.variables();
  return axes;
}

/// By tensor, the most elements that one load or one result needs.
std::vector<Wide> largest_uses(const EinsumGraph& graph) {
  std::vector<Wide> largest(graph.demand.size());
  for (const auto& [tensor, region] : graph.kept)
    largest[graph.original[tensor]] = std::max(largest[graph.original[tensor]], size(region));
  for (const Einsum& einsum : graph.einsums) {
    if (einsum.effect->iterations == nullptr) continue;
    const std::vector<Scalar> loads =
        einsum.form->nest() != nullptr ? einsum.form->nest()->loads() : std::vector<Scalar>{};
    for (const int slot : einsum.form->operands()) {
      Wide& most = largest[einsum.tensors[slot]];
      if (std::ranges::count(loads, slot, &Scalar::slot) < 2) most = std::max(most, size(einsum.effect->reads[slot]));
    }
  }
  return largest;
}

/// Whether a load and other uses each need a part of a tensor. How far those overlap depends on where they truly are.
bool shares_operand(const Einsum& einsum, const Scalar& load, const EinsumGraph& graph, Wide largest_use) {
  const Wide needed = size(graph.demand[einsum.tensors[load.slot()]]);
  return largest_use < needed && load.is_direct() &&
         einsum.effect->iterations->image(load.direct_subscripts()).size() < needed;
}

}  // namespace

void review_stand_ins(const Program& program, ConstantMasks& masks, EinsumGraph& graph) {
  // By tensor: the stand-in that shapes the demand on it.
  std::vector<int> shaped_by(program.tensors.size());
  std::optional<std::vector<Wide>> largest;
  const auto doubt = [&](int arrangement) {
    graph.has_unfollowed_mask = true;
    masks.prefer_in_place(arrangement);
    if (masks.unfollowed() == Unfollowed::Hides) masks.leave_in_place(arrangement);
  };
  for (const Einsum& einsum : graph.einsums | std::views::reverse) {
    const Nest* nest = einsum.form->nest();
    if (nest == nullptr || masks.is_constant(einsum.tensors[0])) continue;
    const TensorId target = einsum.tensors[0];
    if (graph.demand[target] == nullptr) continue;
    graph.has_unfollowed_mask |= einsum.cases->has_lost;
    const int own = einsum.cases->stand_in.arrangement;
    graph.has_rearranged_mask |= own != 0;
    if (einsum.applies_stand_in && !einsum.form->operands().empty()) {
      const Share share = share_needed(einsum);
      // A row has the mean of its group, which may be more than it truly has.
      if (share != Share::All || masks.is_overstated(own)) doubt(own);
      if (share == Share::Small) masks.leave_in_place(own);
    }
    const int arrangement = own != 0 ? own : shaped_by[target];
    if (arrangement == 0 || einsum.effect->iterations == nullptr) continue;
    const VariableMask cut = shaped_by[target] == 0 ? 0 : cut_axes(*nest, *graph.demand[target], program.type(target));
    for (const Scalar& load : nest->loads()) {
      const TensorId operand = einsum.tensors[load.slot()];
      if (cut != 0 && is_window(*nest, load, cut)) {
        if (program.tensors[operand].is_external()) {
          masks.prefer_in_place(shaped_by[target]);
        } else {
          masks.leave_in_place(shaped_by[target]);
        }
      }
      if (!largest) largest = largest_uses(graph);
      if (!masks.is_constant(operand) && shares_operand(einsum, load, graph, (*largest)[operand])) doubt(arrangement);
      if (size(graph.demand[operand]) < volume(program.type(operand).shape())) shaped_by[operand] = arrangement;
    }
  }
}

}  // namespace solbound
