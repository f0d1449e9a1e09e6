#pragma once

#include <functional>
#include <stdexcept>
#include <vector>

#include "solbound/ir/builder.h"
#include "solbound/lower/view.h"

namespace solbound {

/// A use of an operator that its lowering does not cover. The operator becomes opaque.
class Unsupported : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

using Views = std::vector<View>;
using Body = std::function<Scalar(const Indices&)>;

/// The type for values inside an operator: floats are held at 32 bits or more.
inline DType accumulator(DType dtype) { return dtype == DType::F64 ? DType::F64 : DType::F32; }

/// A product that a few more extents can be added to. Throws an InputError beyond `OpGraph::max_extent`.
Int bounded_product(Int a, Int b);

/// Writes the statements of one operator.
class Emitter {
 public:
  explicit Emitter(ProgramBuilder& builder) : builder_(builder) {}

  View declare(const Shape& shape, DType dtype);
  /// A new version of a tensor that this operator has made.
  View update(const View& view);
  Axes axes() const { return builder_.axes(); }
  void write(const Axes& axes, const Scalar& target, Combine combine, const Scalar& body);
  void call(Builtin builtin, const Views& outputs, const Views& inputs, const std::string& label = "");
  /// Runs `body` in a sequential loop, and gives it the index.
  void loop(const Index& extent, const std::function<void(const Index&)>& body);

  /// Writes `body` at every point of `target`.
  void assign(const View& target, const Body& body);
  void assign(const View& target, const View& source);
  View define(const Shape& shape, DType dtype, const Body& body);
  View copy(const View& source, DType dtype);
  View copy(const View& source) { return copy(source, source.dtype); }
  /// Combines `body` over the `axes` of `shape`. They stay in the result, with extent 1.
  View reduce(const Shape& shape, const std::vector<int>& axes, Combine combine, DType dtype, const Body& body);

  /// Whether the view is all of its tensor, in order.
  bool is_whole(const View& view) const;
  /// The view as a tensor of its own, by a copy if it is not one.
  View whole(const View& view) { return is_whole(view) ? view : copy(view); }

 private:
  ProgramBuilder& builder_;
};

}  // namespace solbound
