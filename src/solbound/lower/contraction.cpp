#include "solbound/lower/operators.h"
#include "solbound/support/text.h"

namespace solbound {

View matmul(Emitter& out, const View& a, const View& b, DType dtype) {
  if (a.rank() < 2 || b.rank() < 2 || a.extent(-1) != b.extent(-2))
    fail("{} and {} cannot be multiplied", shape_text(a.shape), shape_text(b.shape));
  const Shape batch =
      broadcast_shapes({{.shape = part(a.shape, 0, a.rank() - 2)}, {.shape = part(b.shape, 0, b.rank() - 2)}});
  View product = out.declare(join(batch, {a.extent(-2), b.extent(-1)}), dtype);
  Axes axes = out.axes();
  const Indices point = axes.parallel(product.shape);
  const Index k = axes.contract(a.extent(-1));
  out.write(axes, product(point), Combine::Sum,
            a.broadcast(with(point, length(point) - 1, k)) * b.broadcast(with(point, length(point) - 2, k)));
  return product;
}

}  // namespace solbound
