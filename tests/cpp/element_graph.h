#pragma once

#include <map>
#include <vector>

#include "solbound/einsum/pass.h"

namespace solbound::testing {

/// One iteration of an einsum. It reads some values, and assigns or accumulates another.
struct Term {
  int value;
  int einsum;
  /// Empty where a new version just takes over an old value.
  Shape point;
  std::vector<int> operands;
  bool is_product = false;
  /// Of the outermost loop, or -1.
  Int step = -1;
};

/// One element of a tensor. The terms of a sum can be added in any order.
struct Value {
  TensorId tensor;
  Shape at;
  int bytes;
  bool is_input = false;
  bool is_result = false;
  std::vector<int> terms;
  /// Terms.
  std::vector<int> readers;
};

/// What the results of a workload need, element by element. Constants cost nothing and are left out.
/// It has nothing from `bounds/`, and takes neither built-ins nor indirect subscripts.
class ElementGraph {
 public:
  /// The pass must outlive it.
  explicit ElementGraph(const Pass& pass);

  const Program& program;
  const EinsumGraph& lifted;
  /// Operands come before their readers.
  std::vector<Value> values;
  std::vector<Term> terms;

  const Nest& nest(int einsum) const { return *lifted.einsums[einsum].form->nest(); }
  /// Whether a computed value is no sum or scan.
  bool is_pointwise(int value) const { return nest(terms[values[value].terms[0]].einsum).combine == Combine::Assign; }
  /// Sorts terms as the program has them: a loop step by step, and then by einsum.
  Shape place(const Term& term) const { return {blocks_[term.einsum], term.step, term.einsum}; }
  /// What every schedule fetches.
  double input_bytes() const;

 private:
  using Element = std::pair<TensorId, Shape>;

  /// The value of an element, or `none` for a constant.
  int need(const Element& element);
  std::vector<Term> terms_of(const Element& element, int start);

  std::map<Element, std::vector<std::pair<int, Shape>>> writers_;
  std::map<Element, int> known_;
  std::vector<std::vector<Scalar>> loads_;
  std::vector<int> first_writers_;
  /// By einsum, the first of its block.
  std::vector<int> blocks_;
};

}  // namespace solbound::testing
