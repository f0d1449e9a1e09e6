// Products in which data picks the matrix for each row, as in a mixture of experts. No matrix is copied.
#include "solbound/lower/aten/table.h"

namespace solbound::aten {
namespace {

/// Row [t, s] of `rows` times the transpose of `matrices[ids[t, s]]`. One row may serve every slot s.
View routed_product(Emitter& out, const View& rows, const View& matrices, const View& ids, DType dtype) {
  ids.require_axes(2);
  View product = out.declare(join(ids.shape, {matrices.extent(1)}), dtype);
  Axes axes = out.axes();
  const Indices p = axes.parallel(product.shape);
  const Index k = axes.contract(matrices.extent(2));
  out.write(axes, product(p), Combine::Sum,
            rows.broadcast(with(p, 2, k)) * element(matrices, {ids(part(p, 0, 2)), Scalar(p[2]), Scalar(k)}));
  return product;
}

/// For each of `count` matrices, the sum of the outer products of the rows that are routed to it.
View routed_outer(Emitter& out, const View& left, const View& right, const View& ids, Int count, DType dtype) {
  View sums = out.declare({count, left.extent(2), right.extent(2)}, dtype);
  Axes axes = out.axes();
  const Index n = axes.parallel(left.extent(2));
  const Index k = axes.parallel(right.extent(2));
  const Index token = axes.contract(ids.extent(0));
  const Index slot = axes.contract(ids.extent(1));
  out.write(axes, element(sums, {ids({token, slot}), Scalar(n), Scalar(k)}), Combine::Sum,
            left.broadcast({token, slot, n}) * right.broadcast({token, slot, k}));
  return sums;
}

View one_slot(const View& rows) { return rows.reshaped(inserted(rows.shape, 1, Int{1})); }

/// `offs` holds where each group ends along the one axis that is split. The last group takes what lies beyond.
View grouped_product(Call call) {
  const View left = call.tensor("self");
  const View right = call.tensor("mat2");
  const DType dtype = call.dtype("out_dtype", left.dtype);
  if (call.has("bias")) throw Unsupported("a bias");
  if (left.rank() == 3 && right.rank() == 3) return matmul(call.out, left, right, dtype);
  const View ends = call.tensor("offs");
  const Int groups = ends.extent(0);
  const Int split = left.rank() == 2 && right.rank() == 3 ? left.extent(0) : right.extent(left.rank() == 3 ? 1 : 0);
  const View ids = call.out.reduce({split, groups - 1}, {1}, Combine::Sum, DType::I32,
                                   [&](const Indices& p) { return at_most(ends({p[1]}), Scalar(p[0])); });
  if (right.rank() == 3) return routed_product(call.out, one_slot(left), right.moved(2, 1), ids, dtype).selected(1, 0);
  if (left.rank() == 2) return routed_outer(call.out, one_slot(left.moved(1, 0)), one_slot(right), ids, groups, dtype);
  return routed_product(call.out, one_slot(right.moved(1, 0)), left, ids, dtype).selected(1, 0).moved(1, 0);
}

}  // namespace

void add_experts(Table& table) {
  table.add_single("solbound::routed_linear", [](Call call) {
    const View rows = call.tensor("rows");
    return routed_product(call.out, rows, call.tensor("weight"), call.tensor("ids"), rows.dtype);
  });
  table.add_single("solbound::routed_outer", [](Call call) {
    const View left = call.tensor("left");
    return routed_outer(call.out, left, call.tensor("right"), call.tensor("ids"), call.integer("count"), left.dtype);
  });
  table.add_single("_grouped_mm", grouped_product);
}

}  // namespace solbound::aten
