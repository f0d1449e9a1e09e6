#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "solbound/affine/index.h"
#include "solbound/ir/op.h"

namespace solbound {

/// The expression that a statement computes at each point. Immutable; copies share their nodes.
class Scalar {
 public:
  Scalar(double constant = 0);
  /// An index as a value.
  explicit Scalar(Index index);
  Scalar(Op op, std::vector<Scalar> operands);
  /// An element of the tensor in a statement's `slot`. A subscript that is not an index value is indirect.
  static Scalar load(int slot, std::vector<Scalar> subscripts);
  static Scalar load(int slot, const Indices& subscripts);

  Op op() const;
  double constant() const;
  const Index& index() const;
  int slot() const;
  /// Of a load, its subscripts.
  const std::vector<Scalar>& operands() const;
  const Scalar& operator[](int operand) const { return operands()[operand]; }
  VariableMask variables() const;
  bool has_loads() const;
  int depth() const;
  std::size_t hash() const;
  bool operator==(const Scalar& other) const;

  bool is(double value) const { return op() == Op::Constant && constant() == value; }
  /// A load with no indirect subscript.
  bool is_direct() const;
  /// Of a load, the subscripts that are indices, in order.
  Indices direct_subscripts() const;

  /// Applies `change` to every node, operands first.
  Scalar rewrite(const std::function<Scalar(const Scalar&)>& change) const;
  Scalar map_indices(const std::function<Index(const Index&)>& change) const;
  Scalar substitute(const Indices& values) const;
  /// The distinct nodes, operands first. The subscripts of direct loads are left out.
  std::vector<Scalar> nodes() const;
  std::vector<Scalar> loads() const;

 private:
  struct Node;
  explicit Scalar(Node node);
  std::shared_ptr<const Node> node_;
};

inline Scalar call(Op op, const Scalar& a) { return {op, {a}}; }
inline Scalar call(Op op, const Scalar& a, const Scalar& b) { return {op, {a, b}}; }
inline Scalar real(Int value) { return static_cast<double>(value); }

// These leave out operations that do nothing, such as a product with 1.
Scalar operator+(const Scalar& a, const Scalar& b);
Scalar operator-(const Scalar& a, const Scalar& b);
Scalar operator*(const Scalar& a, const Scalar& b);
Scalar operator/(const Scalar& a, const Scalar& b);
Scalar operator-(const Scalar& a);
Scalar select(const Scalar& condition, const Scalar& chosen, const Scalar& otherwise);
Scalar less(const Scalar& a, const Scalar& b);
Scalar at_most(const Scalar& a, const Scalar& b);
Scalar equal(const Scalar& a, const Scalar& b);
Scalar is_nan(const Scalar& a);
Scalar clamp(const Scalar& a, const Scalar& low, const Scalar& high);

}  // namespace solbound
