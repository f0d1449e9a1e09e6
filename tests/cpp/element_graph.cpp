#include "element_graph.h"

#include "random_index.h"

namespace solbound::testing {
namespace {

void for_each_member(const Set& set, const std::function<void(const Shape&)>& visit) {
  for (const Set::Piece& piece : set.pieces()) {
    for_each_point(piece.system.box, [&](const Shape& point) {
      if (satisfies(piece.system.guards, point)) visit(point);
    });
  }
}

Shape subscripts(const Scalar& element, const Shape& point) {
  Shape at;
  at.reserve(element.operands().size());
  for (const Scalar& subscript : element.operands()) at.push_back(subscript.index().evaluate(point));
  return at;
}

}  // namespace

ElementGraph::ElementGraph(const Pass& pass)
    : program(*pass.lifted().program), lifted(pass.graph()), first_writers_(program.tensors.size(), none) {
  for (const Block& block : lifted.blocks) blocks_.resize(block.end_einsum, block.first_einsum);
  for (int k = 0; k < length(lifted.einsums); ++k) {
    const TensorId target = lifted.einsums[k].tensors[0];
    if (first_writers_[target] == none) first_writers_[target] = k;
    loads_.push_back(nest(k).body.loads());
    for_each_member(*lifted.einsums[k].effect->iterations, [&](const Shape& point) {
      writers_[{target, subscripts(nest(k).target, point)}].emplace_back(k, point);
    });
  }
  for (const Kept& kept : lifted.kept) {
    if (kept.region == nullptr) continue;
    for_each_member(*kept.region, [&](const Shape& at) {
      if (const int value = need({lifted.original[kept.tensor], at}); value != none) values[value].is_result = true;
    });
  }
  // A result that a version leaves alone is kept under the earlier name, but a schedule may pass it through the later.
  for (TensorId id = 0; id < length(program.tensors); ++id) {
    if (program.tensors[id].updates != none && lifted.demand[id] != nullptr)
      for_each_member(*lifted.demand[id], [&](const Shape& at) { need({id, at}); });
  }
}

int ElementGraph::need(const Element& element) {
  if (const auto found = known_.find(element); found != known_.end()) return found->second;
  const auto& [id, at] = element;
  const Tensor& tensor = program.tensors[id];
  const bool accumulates = first_writers_[id] != none && nest(first_writers_[id]).combine != Combine::Assign;
  int start = none;
  if (tensor.updates != none && (accumulates || !writers_.contains(element))) {
    start = need({lifted.original[tensor.updates], at});
    if (!accumulates) return known_[element] = start;
  }
  std::vector<Term> own = terms_of(element, start);
  const auto has_operands = [](const Term& term) { return !term.operands.empty(); };
  if (!tensor.is_external() && std::ranges::none_of(own, has_operands)) return known_[element] = none;
  const int value = length(values);
  values.push_back({id, at, bits(tensor.type->dtype) / 8, tensor.is_external()});
  for (Term& term : own) {
    term.value = value;
    values[value].terms.push_back(length(terms));
    for (const int operand : term.operands) values[operand].readers.push_back(length(terms));
    terms.push_back(std::move(term));
  }
  return known_[element] = value;
}

std::vector<Term> ElementGraph::terms_of(const Element& element, int start) {
  std::vector<Term> found;
  if (start != none) found.push_back({none, first_writers_[element.first], {}, {start}});
  const auto writers = writers_.find(element);
  if (writers == writers_.end()) return found;
  for (const auto& [k, point] : writers->second) {
    const Einsum& einsum = lifted.einsums[k];
    Term term{none, k, point, {}, einsum.form->product_pattern() != nullptr};
    if (program.statements[einsum.statement].loop != none) term.step = point[0];
    const auto read = [&](const Element& operand) {
      const int value = need(operand);
      if (value != none && std::ranges::count(term.operands, value) == 0) term.operands.push_back(value);
    };
    for (const Scalar& load : loads_[k]) read({einsum.tensors[load.slot()], subscripts(load, point)});
    // A scan goes on from the last element that it wrote.
    const int scan = nest(k).scan_axis();
    for (Int earlier = scan < 0 ? -1 : point[scan] - 1; earlier >= 0; --earlier) {
      const Element before{element.first, subscripts(nest(k).target, with(point, scan, earlier))};
      if (!writers_.contains(before)) continue;
      read(before);
      break;
    }
    found.push_back(std::move(term));
  }
  return found;
}

double ElementGraph::input_bytes() const {
  double total = 0;
  for (const Value& value : values) total += value.is_input ? value.bytes : 0;
  return total;
}

}  // namespace solbound::testing
