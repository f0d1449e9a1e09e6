#include "solbound/bounds/proof/trails.h"

#include <algorithm>
#include <bit>

namespace solbound {
namespace {

/// A trail whose map has more divisions is given up, which only weakens a proof.
constexpr int division_limit = 6;

int count_divisions(const Index& index) {
  int count = 0;
  for (const Index::Term& term : index.terms()) count += term.atom ? 1 + count_divisions(term.atom->left) : 0;
  return count;
}

/// One iteration for each point of the parallel axes. A reduced axis follows a parallel one that the load lacks, so
/// that different results lead to different elements. A window keeps its middle tap.
Indices one_iteration_each(const Access& access, const Box& needed, const Scalar& load) {
  const int rank = length(needed);
  Indices picked = variables_from(0, rank);
  VariableMask taps = 0;
  for (const Index& subscript : load.direct_subscripts()) {
    if ((subscript.variables() & access.axes & ~access.reduced) != 0) taps |= subscript.variables() & access.reduced;
  }
  const auto longest = [&](VariableMask among) {
    return std::ranges::max(variables_in(among), {},
                            [&](const Index& axis) { return needed[axis.as_variable()].size(); })
        .as_variable();
  };
  for (int axis = 0; axis < rank; ++axis) {
    const auto [low, high] = needed[axis];
    if (low == high || (access.reduced & bit(axis)) != 0)
      picked[axis] = (taps & bit(axis)) != 0 ? (low + high) / 2 : low;
  }
  VariableMask free = access.axes & ~access.reduced & ~load.variables();
  for (VariableMask left = access.reduced & ~taps & load.variables(); left != 0 && free != 0;) {
    const int summed = longest(left);
    const int followed = longest(free);
    picked[summed] = picked[followed] - needed[followed].low + needed[summed].low;
    left &= ~bit(summed);
    free &= ~bit(followed);
  }
  return picked;
}

/// A guess at the axes that write each element. It need not be right everywhere.
Indices inverse_of(const Indices& subscripts, const Box& box) {
  Indices axes(box.size());
  for (int coordinate = 0; coordinate < length(subscripts); ++coordinate) {
    const Index rest = Index::variable(coordinate) - subscripts[coordinate].constant();
    const std::vector<Index::Term>& terms = subscripts[coordinate].terms();
    for (const Index::Term& term : terms) {
      if (term.atom) continue;
      const Index value = term.coefficient > 0 ? rest / term.coefficient : -rest / -term.coefficient;
      axes[term.variable] = terms.size() > 1 ? value % (box[term.variable].high + 1) : value;
    }
  }
  return axes;
}

}  // namespace

Trails::Trails(Dataflow& flow) : flow_(flow), found_(flow.program.tensors.size()) {}

Rooted Trails::of(TensorId tensor) {
  const Tensor& declared = flow_.program.tensors[tensor];
  if (declared.is_external() && !found_[tensor]) {
    const TensorType* type = flow_.pool.intern(declared.type);
    offer(tensor, tensor, steps_.get(Key() << type, [&] {
      const Region all = flow_.pool.whole(type);
      const double width = flow_.width(tensor);
      return Trail{variables_from(0, length(type->extents)), all, width, width * static_cast<double>(size(all))};
    }));
  }
  const std::vector<int>& writers = flow_.writers(tensor);
  while (!writers.empty() && visited_ <= writers.back()) visit(visited_++);
  return found_[tensor];
}

void Trails::offer(TensorId tensor, TensorId root, const Trail& trail) {
  if (is_intricate(trail.valid) || trail.reach <= (found_[tensor] ? found_[tensor].trail->reach : 0)) return;
  Key key;
  key << trail.valid << std::bit_cast<Int>(trail.width) << flow_.pool.intern(Nest{.guards = trail.map});
  found_[tensor] = {root, distinct_.get(key, [&] { return &trail; })};
}

void Trails::visit(int position) {
  const Einsum& einsum = flow_.einsum(position);
  if (einsum.form->nest() == nullptr || is_intricate(einsum)) return;
  const TensorId target = einsum.tensors[0];
  const auto settled = [&](TensorId tensor) {
    return flow_.writers(tensor).empty() || flow_.writers(tensor).back() < position ? of(tensor) : Rooted{};
  };
  for (const Scalar& load : flow_.access(einsum).carried) {
    const Rooted parent = settled(einsum.tensors[load.slot()]);
    if (!parent || (found_[target] && parent.trail->reach <= found_[target].trail->reach)) continue;
    offer(target, parent.root, steps_.get(Key() << einsum.effect << &load << parent.trail, [&] {
      return through(einsum, load, *parent.trail);
    }));
  }
  const TensorId base = flow_.base(target);
  const Rooted before = base != none && einsum.form->nest()->target.is_direct() ? settled(base) : Rooted{};
  const auto is_direct = [&](int writer) { return flow_.einsum(writer).form->nest()->target.is_direct(); };
  if (!before || position != flow_.writers(target).back() || !std::ranges::all_of(flow_.writers(target), is_direct))
    return;
  const Region untouched = flow_.pool.subtract(before.trail->valid, flow_.graph.written[target]);
  if (untouched == nullptr) return;
  offer(target, before.root, steps_.get(Key() << before.trail << untouched, [&] {
    const Trail& old = *before.trail;
    return Trail{old.map, untouched, old.width, old.width * static_cast<double>(untouched->image(old.map).size())};
  }));
}

Trail Trails::through(const Einsum& einsum, const Scalar& load, const Trail& parent) {
  const Set& needed = *einsum.effect->iterations;
  const Box elements = box_of(flow_.program.type(einsum.tensors[0]).shape());
  const Indices target = einsum.form->nest()->target.direct_subscripts();
  const Box box = needed.bounding_box();
  const Indices picked = one_iteration_each(flow_.access(einsum), box, load);
  const Indices iteration = substitute(picked, inverse_of(substitute(target, picked), box));
  const Indices source = substitute(load.direct_subscripts(), iteration);

  Trail trail{substitute(parent.map, source), nullptr, std::min(parent.width, flow_.width(einsum.tensors[0]))};
  int divisions = 0;
  for (Index& index : trail.map) {
    index = simplify(index, elements);
    divisions += count_divisions(index);
  }
  if (divisions > division_limit) return {};
  Indices lands;
  for (int k = 0; k < length(target); ++k) {
    const Index miss = target[k].substitute(iteration) - Index::variable(k);
    lands = join(std::move(lands), {miss, -miss});
  }
  trail.valid = flow_.pool.intern(Set(elements, lands).preimage(iteration, needed).preimage(source, *parent.valid));
  if (trail.valid != nullptr) trail.reach = trail.width * static_cast<double>(trail.valid->image(trail.map).size());
  return trail;
}

Region Trails::ends(Region iterations, const Scalar& load, const Trail& trail) {
  const Region elements = flow_.pool.intersect(flow_.touched(iterations, load), trail.valid);
  if (elements == nullptr) return nullptr;
  return ends_.get(Key() << elements << &trail, [&] { return flow_.pool.intern(elements->image(trail.map)); });
}

}  // namespace solbound
