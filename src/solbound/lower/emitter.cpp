#include "solbound/lower/emitter.h"

#include <algorithm>
#include <cstdlib>

#include "solbound/lower/op_graph.h"

namespace solbound {

Int bounded_product(Int a, Int b) {
  const Int product = checked_mul(a, b);
  check_extents({std::abs(product)});
  return product;
}

View Emitter::declare(const Shape& shape, DType dtype) {
  if (length(shape) > max_rank) throw Unsupported("too many axes");
  check_extents(shape);
  return {builder_.add_tensor({make_type(dtype, shape)}), dtype, shape, variables_from(0, length(shape))};
}

View Emitter::update(const View& view) {
  return {builder_.add_update(view.tensor), view.dtype, view.shape, view.subscripts};
}

void Emitter::write(const Axes& axes, const Scalar& target, Combine combine, const Scalar& body) {
  if (length(axes.list()) > max_axes) throw Unsupported("too many axes");
  const Box box = Nest{axes.list()}.box();
  if (volume(box) == 0) {
    builder_.add(axes, target, combine, body);
    return;
  }
  Axes needed;
  for (const Axis& axis : axes.list()) needed.add(axis.kind, axis.extent, axis.name);
  for (const Index& written : axes.guards()) {
    if (const Index guard = simplify(written, box); range_of(guard, box).low < 0) needed.where(guard);
  }
  const auto simplified = [&](const Index& index) { return simplify(index, box); };
  // A plain axis stays in the target even at extent 1, so that whole-tensor writes keep one form.
  const Scalar element =
      target.map_indices([&](const Index& index) { return index.as_variable() >= 0 ? index : simplified(index); });
  builder_.add(needed, element, combine, body.map_indices(simplified));
}

void Emitter::call(Builtin builtin, const Views& outputs, const Views& inputs, const std::string& label) {
  std::vector<TensorId> tensors;
  for (const View& output : outputs) tensors.push_back(output.tensor);
  for (const View& input : inputs) tensors.push_back(whole(input).tensor);
  builder_.add(Call{builtin, length(outputs), label}, std::move(tensors));
}

void Emitter::loop(const Index& extent, const std::function<void(const Index&)>& body) {
  body(builder_.begin_loop(extent));
  builder_.end_loop();
}

void Emitter::assign(const View& target, const Body& body) {
  Axes nest = axes();
  const Indices point = nest.parallel(target.shape);
  write(nest, is_whole(target) ? Scalar::load(target.tensor, point) : target(point), Combine::Assign, body(point));
}

void Emitter::assign(const View& target, const View& source) {
  assign(target, [&](const Indices& point) { return source.broadcast(point); });
}

View Emitter::define(const Shape& shape, DType dtype, const Body& body) {
  View target = declare(shape, dtype);
  assign(target, body);
  return target;
}

View Emitter::copy(const View& source, DType dtype) { return define(source.shape, dtype, source); }

View Emitter::reduce(const Shape& shape, const std::vector<int>& reduced, Combine combine, DType dtype,
                     const Body& body) {
  Axes nest = axes();
  Indices point;
  Shape kept = shape;
  for (int k = 0; k < length(shape); ++k) {
    const bool is_reduced = std::ranges::count(reduced, k) > 0;
    point.push_back(is_reduced ? nest.reduce(shape[k]) : nest.parallel(shape[k]));
    if (is_reduced) kept[k] = 1;
  }
  View target = declare(kept, dtype);
  write(nest, target.broadcast(point), combine, body(point));
  return target;
}

bool Emitter::is_whole(const View& view) const {
  view.require_axes(view.shape.size());
  if (builder_.program().type(view.tensor).shape() != view.shape) return false;
  for (int k = 0; k < view.rank(); ++k) {
    if (view.subscripts[k].as_variable() != k && (view.shape[k] != 1 || view.subscripts[k] != 0)) return false;
  }
  return true;
}

}  // namespace solbound
