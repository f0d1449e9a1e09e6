#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "solbound/lower/emitter.h"
#include "solbound/lower/op_graph.h"

namespace solbound {

/// A layout as a view of `tensor`, which holds a storage with the dense layout `storage`.
View view_of(TensorId tensor, const OpGraph::Layout& storage, const OpGraph::Layout& layout);

/// One use of an operator, as its lowering sees it. The storage in slot k is tensor k. An argument that the operator
/// does not have reads like one that is None.
class Invocation {
 public:
  using Name = std::string_view;

  Invocation(Emitter& emitter, const OpGraph& graph, const OpGraph::Node& node)
      : out(emitter), graph_(graph), node_(node) {}

  Emitter& out;

  const OpGraph::Signature& signature() const { return graph_.signatures[node_.signature]; }
  bool has(Name name) const { return !std::holds_alternative<std::monostate>(argument(name).value); }
  bool is_tensor(Name name) const { return std::holds_alternative<OpGraph::Operand>(argument(name).value); }
  bool is_complex(Name name) const;
  /// The first of some names that the operator has.
  Name either(std::initializer_list<Name> names) const;

  View view(const OpGraph::Operand& operand) const;
  View tensor(Name name) const;
  View optional_tensor(Name name) const { return has(name) ? tensor(name) : View{}; }
  /// A None in the list is a view that is left out.
  Views tensors(Name name) const;
  /// Every tensor among the arguments.
  Views all_tensors() const;

  double number(Name name) const;
  double number(Name name, double absent) const { return has(name) ? number(name) : absent; }
  Int integer(Name name) const;
  Int integer(Name name, Int absent) const { return has(name) ? integer(name) : absent; }
  bool flag(Name name) const { return number(name, 0) != 0; }
  /// A single value is repeated to `count`.
  Shape integers(Name name, int count = 0) const;
  /// From 0 to `max_rank`; 0 if it is absent.
  int axis_count(Name name) const;
  /// For what a lowering divides by, such as strides and groups.
  Int positive(Name name) const { return positives(name, 1)[0]; }
  Shape positives(Name name, int count) const;
  std::vector<double> numbers(Name name) const;
  std::string word(Name name) const;
  DType dtype(Name name, DType absent) const;

  /// A tensor's element under broadcasting, or a number.
  Scalar value(Name name, const Indices& point) const {
    return is_tensor(name) ? tensor(name).broadcast(point) : Scalar(number(name));
  }
  /// The type that PyTorch's promotion gives to these tensors and numbers.
  DType promoted(const std::vector<Name>& names) const;
  /// Where a scatter into an argument goes: a new version of it if the operator works in place, else of a copy.
  View destination(Name name) const;

 private:
  const OpGraph::Argument& argument(Name name) const;

  const OpGraph& graph_;
  const OpGraph::Node& node_;
  /// By slot and layout. A lowering asks for the same view many times.
  mutable std::map<std::pair<int, int>, View> views_;
};

/// Rounds toward zero. Throws an InputError beyond `OpGraph::max_extent`.
Int bounded_integer(double value, std::string_view name);
DType promote(DType a, DType b);
inline DType floating(DType dtype) { return is_float(dtype) ? dtype : DType::F32; }

}  // namespace solbound
