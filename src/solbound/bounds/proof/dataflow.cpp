#include "solbound/bounds/proof/dataflow.h"

#include <algorithm>

namespace solbound {
namespace {

bool loses_precision(Op op) {
  return op == Op::Not || (op >= Op::Sign && op <= Op::Trunc) || (op >= Op::Eq && op <= Op::BitXor) ||
         op == Op::CopySign;
}

void collect_carried(const Scalar& node, std::vector<Scalar>& seen, std::vector<Scalar>& found) {
  if (!node.has_loads() || std::ranges::find(seen, node) != seen.end()) return;
  seen.push_back(node);
  if (node.is_direct()) found.push_back(node);
  if (!is_operation(node.op()) || loses_precision(node.op())) return;
  for (const Scalar& operand : part(node.operands(), int{node.op() == Op::Select}))
    collect_carried(operand, seen, found);
}

/// Whether a division in a load's subscripts gives one element to several values of some axes, the others held still.
bool repeats_along(const Scalar& load, VariableMask axes, const Box& box) {
  const auto divides = [&](const Index& subscript) {
    return std::ranges::any_of(subscript.terms(),
                               [&](const Index::Term& term) { return term.atom && (variables(term) & axes) != 0; });
  };
  const Indices subscripts = load.direct_subscripts();
  if (std::ranges::none_of(subscripts, divides)) return false;
  const Set points(System{box, {}}.restricted_to(axes & load.variables()).box);
  return points.image(subscripts).size() < points.size();
}

/// `repeated` are the slots whose tensors hold repeated values.
Access access_of(const Form& form, VariableMask repeated) {
  const Nest& nest = *form.nest();
  Access access{nest.box()};
  for (int axis = 0; axis < length(access.box); ++axis) access.axes |= access.box[axis].size() > 1 ? bit(axis) : 0;
  access.reduced = access.axes & nest.reduction_axes();
  access.summed = access.reduced & ~nest.target.variables();
  if (!nest.target.is_direct()) return access;
  std::vector<Scalar> seen;
  collect_carried(nest.body, seen, access.carried);
  std::vector<Scalar> addresses;
  for (const Scalar& load : nest.body.loads()) {
    if (!load.is_direct()) addresses = join(std::move(addresses), load.loads());
  }
  for (const Scalar& load : nest.body.loads()) {
    const bool is_factor = form.product_pattern() != nullptr && (access.summed & ~load.variables()) == 0;
    const bool is_address = std::ranges::find(addresses, load) != addresses.end();
    if (load.is_direct() && (is_factor || is_address || !access.is_broadcast(load))) access.dependences.push_back(load);
  }
  const auto is_repeated = [&](const Scalar& load) {
    return (repeated & bit(load.slot())) != 0 || repeats_along(load, access.axes & ~access.reduced, access.box);
  };
  access.has_distinct_terms = std::ranges::none_of(access.carried, [&](const Scalar& load) {
    return (repeated & bit(load.slot())) != 0 || repeats_along(load, access.summed, access.box);
  });
  if (form.product_pattern() != nullptr || !addresses.empty()) return access;
  access.repeats = !access.dependences.empty() && std::ranges::all_of(access.dependences, is_repeated);
  if (!access.repeats) std::erase_if(access.dependences, is_repeated);
  return access;
}

}  // namespace

Dataflow::Dataflow(const Program& program, const EinsumGraph& graph)
    : program(program),
      graph(graph),
      writers_(program.tensors.size()),
      readers_(program.tensors.size()),
      kept_(program.tensors.size()) {
  for (int k = 0; k < length(graph.einsums); ++k) {
    const Einsum& each = graph.einsums[k];
    for (int slot = 0; slot < program.statements[each.statement].outputs(); ++slot)
      writers_[each.tensors[slot]].push_back(k);
    for (const int slot : each.form->operands()) {
      std::vector<int>& readers = readers_[each.tensors[slot]];
      if (readers.empty() || readers.back() != k) readers.push_back(k);
    }
  }
  for (const auto& [tensor, region] : graph.kept)
    kept_[graph.original[tensor]] = pool.unite(kept_[graph.original[tensor]], region);
}

TensorId Dataflow::base(TensorId tensor) const {
  const TensorId before = program.tensors[tensor].updates;
  return before == none ? none : graph.original[before];
}

double Dataflow::width(TensorId tensor) const {
  const TensorType& type = program.type(tensor);
  return type.is_sparse ? (bits(type.dtype) + 2) / 16.0 : bits(type.dtype) / 8.0;
}

const Access& Dataflow::access(const Einsum& einsum) {
  if (is_repeated_.empty()) {
    is_repeated_.resize(program.tensors.size());
    for (const Einsum& each : graph.einsums) {
      if (access(each).repeats) is_repeated_[each.tensors[0]] = true;
    }
  }
  VariableMask repeated = 0;
  for (const int slot : einsum.form->operands()) repeated |= is_repeated_[einsum.tensors[slot]] ? bit(slot) : 0;
  return accesses_.get(Key() << einsum.form << static_cast<Int>(repeated),
                       [&] { return einsum.form->nest() != nullptr ? access_of(*einsum.form, repeated) : Access{}; });
}

// The subscripts of a node live as long as the graph, so their address names the node.
Region Dataflow::touched(Region iterations, const Scalar& element) {
  if (iterations == nullptr) return nullptr;
  return images_.get(Key() << iterations << &element.operands(),
                     [&] { return pool.intern(iterations->image(element.direct_subscripts())); });
}

Region Dataflow::touching(Region iterations, const Scalar& element, Region elements) {
  if (iterations == nullptr || elements == nullptr) return nullptr;
  return preimages_.get(Key() << iterations << &element.operands() << elements,
                        [&] { return pool.intern(iterations->preimage(element.direct_subscripts(), *elements)); });
}

Wide Dataflow::points(Region iterations, VariableMask axes) {
  return points_.get(Key() << iterations << static_cast<Int>(axes), [&] {
    const Set image = iterations->image(variables_in(axes));
    return image.exact() ? image.size() : iterations->size();
  });
}

bool is_intricate(const Einsum& einsum) {
  return is_intricate(einsum.effect->iterations) ||
         std::ranges::any_of(einsum.effect->reads, [](Region region) { return is_intricate(region); });
}

}  // namespace solbound
