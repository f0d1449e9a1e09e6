#include "orders.h"

#include <cmath>

namespace solbound::testing {
namespace {

class Tracer {
 public:
  Tracer(const ElementGraph& graph, const Order& order)
      : graph_(graph), order_(order), ranks_(graph.terms.size()), is_done_(graph.terms.size()) {
    for (int rank = 0; rank < length(order.terms); ++rank) ranks_[order.terms[rank]] = rank;
    for (const Value& value : graph.values) {
      chip_.add_cell(value.bytes, value.is_input);
      missing_.push_back(length(value.terms));
      is_inlined_.push_back(!order.is_inlined.empty() && order.is_inlined[value.tensor] && !value.is_input &&
                            !value.is_result && graph.is_pointwise(length(is_inlined_)));
    }
    readers_.resize(graph.values.size());
    for (int rank = order.is_eager ? length(order.terms) - 1 : -1; rank >= 0; --rank) {
      for (const int operand : graph.terms[order.terms[rank]].operands) readers_[operand].push_back(order.terms[rank]);
    }
  }

  Chip run() {
    for (const int term : order_.terms) demand(term);
    return std::move(chip_);
  }

 private:
  void demand(int term) {
    for (const int operand : graph_.terms[term].operands) {
      if (missing_[operand] == 0) continue;
      std::vector<int> terms = graph_.values[operand].terms;
      std::ranges::sort(terms, {}, [&](int each) { return ranks_[each]; });
      for (const int each : terms) demand(each);
    }
    riders_ = {term};
    for (int k = 0; k < length(riders_); ++k) compute(riders_[k]);
  }

  void compute(int index) {
    if (is_done_[index] != 0) return;
    is_done_[index] = 1;
    const Term& term = graph_.terms[index];
    if (is_inlined_[term.value] == 0) {
      for (const int operand : term.operands) read(operand, term);
      chip_.access(term.value);
      if (term.is_product) chip_.multiply();
    }
    if (--missing_[term.value] > 0 || !order_.is_eager) return;
    for (const int reader : graph_.values[term.value].readers) {
      if (!graph_.terms[reader].is_product) offer(reader);
    }
  }

  void read(int value, const Term& reader) {
    const Value& own = graph_.values[value];
    if (is_inlined_[value] != 0) {
      for (const int operand : graph_.terms[own.terms[0]].operands) read(operand, reader);
    } else {
      chip_.access(value);
    }
    if (!order_.is_eager) return;
    // The next reader follows if it is in another visit, or shares an input with a rider. More would undo the tiles.
    std::vector<int>& readers = readers_[value];
    while (!readers.empty() && is_done_[readers.back()] != 0) readers.pop_back();
    if (readers.empty()) return;
    const Term& next = graph_.terms[readers.back()];
    if (!is_same_visit(next, graph_.terms[riders_[0]]) && (own.is_input || !is_same_visit(next, reader)))
      offer(readers.back());
  }

  static bool is_same_visit(const Term& a, const Term& b) { return a.einsum == b.einsum && a.step == b.step; }

  void offer(int term) {
    if (is_done_[term] != 0) return;
    for (const int operand : graph_.terms[term].operands) {
      if (missing_[operand] > 0) return;
    }
    riders_.push_back(term);
  }

  const ElementGraph& graph_;
  const Order& order_;
  Chip chip_;
  std::vector<int> ranks_;
  std::vector<char> is_done_;
  /// By value.
  std::vector<int> missing_;
  std::vector<char> is_inlined_;
  /// Those to come, the next one last.
  std::vector<std::vector<int>> readers_;
  /// The term whose turn it is, and those that follow it out of turn.
  std::vector<int> riders_;
};

struct Loop {
  int axis;
  Int tile;
  /// Runs backward in the steps of this parity, or with 2 in none.
  int reversed;
};

std::vector<Loop> random_loops(const Nest& nest, Dice& dice, Int side) {
  const bool keeps_sums = dice.below(4) > 0;
  std::vector<Loop> loops;
  for (int axis = 0; axis < length(nest.axes); ++axis) {
    const bool is_last = keeps_sums && nest.axes[axis].reduces();
    const Int tile = is_last || dice.below(8) == 0 ? 1 : side;
    loops.insert(is_last ? loops.end() : loops.begin() + dice.below(length(loops) + 1), {axis, tile, dice.below(3)});
  }
  return loops;
}

/// The terms by increasing key, whose digits are below 512 in size.
std::vector<int> sorted_terms(const ElementGraph& graph, const std::function<Shape(const Term&)>& key) {
  // Packed into one number, since sorting is most of the time that a trace takes.
  std::vector<std::pair<Wide, int>> keyed;
  for (const Term& term : graph.terms) {
    Wide packed = 0;
    Shape digits = key(term);
    digits.resize(std::max<std::size_t>(digits.size(), 12));
    for (int k = 0; k < 12; ++k) packed = (packed * 1024) + digits[k];
    keyed.emplace_back(packed, length(keyed));
  }
  std::sort(keyed.data(), keyed.data() + keyed.size());
  std::vector<int> terms;
  terms.reserve(keyed.size());
  for (const auto& [packed, term] : keyed) terms.push_back(term);
  return terms;
}

}  // namespace

Order random_order(const ElementGraph& graph, Dice& dice, double capacity) {
  const Int side = std::max<Int>(static_cast<Int>(std::sqrt(capacity / 4)) - Int{dice.below(4) == 0}, 1);
  std::vector<std::vector<Loop>> loops;
  loops.reserve(graph.lifted.einsums.size());
  for (int k = 0; k < length(graph.lifted.einsums); ++k) loops.push_back(random_loops(graph.nest(k), dice, side));
  const bool is_fused = dice.below(2) == 0;
  const auto key = [&](const Term& term) {
    Shape digits = graph.place(term);
    const Int parity = term.step & 1;
    if (is_fused) digits[0] = -digits[0];
    if (term.point.empty()) return digits;
    for (const auto& [axis, tile, reversed] : loops[term.einsum])
      digits.push_back(term.point[axis] / tile * (reversed == parity ? -1 : 1));
    return digits;
  };
  Order order{sorted_terms(graph, key), dice.below(2) == 0};
  const bool may_inline = graph.program.loops.empty() && dice.below(3) > 0;
  for (int k = 0; k < length(graph.program.tensors); ++k) order.is_inlined.push_back(may_inline && dice.below(4) > 0);
  return order;
}

Order triangular_order(const ElementGraph& graph) {
  std::vector<Int> products{0};
  for (const Einsum& einsum : graph.lifted.einsums)
    products.push_back(products.back() + Int{einsum.form->product_pattern() != nullptr});
  const auto key = [&](const Term& term) {
    const Int direction = (products[term.einsum] + term.step) % 2 == 0 ? 1 : -1;
    const Shape& at = graph.values[term.value].at;
    Shape digits = graph.place(term);
    digits.push_back(at.empty() ? 0 : direction * at.back());
    return digits;
  };
  return {sorted_terms(graph, key), true};
}

Chip trace(const ElementGraph& graph, const Order& order) { return Tracer(graph, order).run(); }

}  // namespace solbound::testing
