#pragma once

#include <optional>
#include <vector>

#include "solbound/ir/program.h"

namespace solbound {

/// A statement that can be edited. In its nest, the slot of a load is a tensor's id.
struct DraftLine {
  /// Its `tensors` count only for a call.
  Statement place;
  Nest nest;

  bool is_nest() const { return !place.call; }
  TensorId target() const { return nest.target.slot(); }
  std::vector<TensorId> written() const;
  std::vector<TensorId> read() const;
};

/// A program that is being rewritten. Its named sizes stay unbound, so what is found here holds at all of their values.
class Draft {
 public:
  explicit Draft(Program original);
  /// The lines as a program, `without_unused`.
  Program finish() const;

  /// All but the statements.
  Program program;
  std::vector<DraftLine> lines;

  DType dtype(TensorId tensor) const { return program.type(tensor).dtype; }
  bool is_updated(TensorId tensor) const;
  bool is_read(TensorId tensor) const;
  /// Whether the line alone makes its target, and each step of a loop writes other elements.
  bool owns_target(const DraftLine& line) const;
  /// That, and the target's subscripts are the axes that do not reduce, each over its whole extent.
  bool covers_target(const DraftLine& line) const;
  /// That, and each element is assigned the body.
  bool defines_target(const DraftLine& line) const;
  /// Whether the loads of `value` are in range without the nest's guards. False if that is not plain to see.
  bool needs_no_guard(const Nest& nest, const Scalar& value) const;
  /// The type of a new intermediate of the line. None if one would change its values or slow its contraction.
  std::optional<DType> intermediate_type(const DraftLine& line) const;
  /// An element of a new temporary that has these axes of a nest.
  Scalar add_temporary(const Nest& nest, VariableMask axes, DType type);
  /// Applies `change` to every node that a line reads. True if any differs.
  bool rewrite_reads(const std::function<Scalar(const Scalar&)>& change);
};

/// A statement's nest with a tensor's id for each slot, as a line has it.
Nest editable_nest(const Statement& statement);
/// The statement with such a nest in place of its own.
Statement with_nest(Statement place, const Nest& nest);
/// Leaves out the temporaries, kernels and loops that no statement uses.
Program without_unused(Program program);

/// The axes that an index or a value depends on.
template <class Expression>
VariableMask axes_in(const Expression& expression) {
  return expression.variables() & ~bit(first_size_variable);
}
VariableMask axes_in(const Indices& indices);
inline VariableMask all_axes(const Nest& nest) { return bit(length(nest.axes)) - 1; }
/// The nest with another slot for each load and for its target.
Nest with_tensors(Nest nest, const std::function<TensorId(int)>& tensor_of);
/// The nest with only these of its axes, in this order. It must use no others.
Nest with_axes(Nest nest, const Indices& axes);
/// Whether a guard holds throughout the nest's extents. False if that is not plain to see.
bool always_holds(const Nest& nest, const Index& guard);

}  // namespace solbound
