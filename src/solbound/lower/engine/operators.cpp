// The fused operators of serving engines. diagnose/recorded/engine_schemas.cpp has each library's names for them.
#include "solbound/lower/table.h"

#include <cmath>
#include <numbers>

#include "solbound/support/text.h"

namespace solbound {
namespace {

/// The norm, and the sum with the residual that it is taken of.
Views add_rms_norm(const Invocation& call) {
  View input = call.tensor("input");
  if (const View residual = call.optional_tensor("residual"))
    input = call.out.define(input.shape, input.dtype, [&](const Indices& p) { return input(p) + residual(p); });
  View weight = call.optional_tensor("weight");
  if (weight && call.flag("adds_one"))
    weight = call.out.define(weight.shape, weight.dtype, [&](const Indices& p) { return weight(p) + 1; });
  const Statistics of = statistics(call.out, input, {input.rank() - 1}, call.number("eps"), false);
  return {normalise(call.out, input, of, weight, {}), call.has("residual") ? input : View{}};
}

Scalar activated(const Scalar& x, std::string_view activation) {
  if (activation == "silu") return x * call(Op::Sigmoid, x);
  if (activation == "gelu") return x * 0.5 * (call(Op::Erf, x / std::numbers::sqrt2) + 1);
  if (activation != "gelu_tanh") fail("there is no activation '{}'", activation);
  return x * 0.5 * (call(Op::Tanh, (x + x * x * x * 0.044715) * std::sqrt(2 / std::numbers::pi)) + 1);
}

/// The activation of the first half of each row, times the second.
View gated(Emitter& out, const View& input, std::string_view activation, DType dtype) {
  const int last = input.rank() - 1;
  const Int half = input.extent(last) / 2;
  return out.define(with(input.shape, last, half), dtype, [&](const Indices& p) {
    return activated(input(p), activation) * input(with(p, last, p[last] + half));
  });
}

/// Of rows [tokens, heads, d], the part that turns. A row of the table has the cosines and then the sines.
View rotary(const Invocation& call) {
  const View rows = call.tensor("rows");
  const View table = call.tensor("table");
  const View positions = call.tensor("positions");
  const Int half = table.extent(1) / 2;
  const View angles = gather(call.out, table, {rows.extent(0), 2 * half},
                             [&](const Indices& p) { return Position{positions({p[0]}), Scalar(p[1])}; });
  const View turned = call.out.declare(with(rows.shape, 2, 2 * half), rows.dtype);
  const bool pairs_halves = call.flag("is_neox");
  for (const int side : {0, 1}) {
    Axes axes = call.out.axes();
    const Indices p = axes.parallel(with(rows.shape, 2, half));
    const auto at = [&](int member) { return with(p, 2, pairs_halves ? p[2] + member * half : p[2] * 2 + member); };
    const Scalar own = rows(at(side)) * angles({p[0], p[2]});
    const Scalar other = rows(at(1 - side)) * angles({p[0], p[2] + half});
    call.out.write(axes, turned(at(side)), Combine::Assign, side == 0 ? own - other : own + other);
  }
  return turned;
}

/// Each row of the input has one scale: a given one, or else one that brings its peak to `largest`.
Views quantise(const Invocation& call) {
  const View input = call.tensor("input");
  View scale = call.optional_tensor("scale");
  if (!scale) {
    const View peak = call.out.reduce(input.shape, {1}, Combine::Max, DType::F32,
                                      [&](const Indices& p) { return solbound::call(Op::Abs, input(p)); });
    scale = call.out.define(peak.shape, call.dtype("scale_dtype", DType::F32),
                            [&](const Indices& p) { return peak(p) / call.number("largest"); });
  }
  const View values = call.out.define(input.shape, call.dtype("dtype", input.dtype),
                                      [&](const Indices& p) { return input(p) / scale.broadcast(p); });
  return {values, call.has("scale") ? View{} : scale};
}

/// The queries are the last of their sequences.
View attention(const Invocation& call) {
  Attention operands{call.tensor("query"), call.tensor("key"), call.tensor("value")};
  operands.scale = 1 / std::sqrt(static_cast<double>(operands.query.extent(-1)));
  operands.is_causal = call.flag("is_causal");
  operands.earlier_keys = operands.key.extent(-2) - operands.query.extent(-2);
  operands.window = call.integer("window", 0);
  return attend(call.out, operands);
}

/// Every token takes the same experts, which reads the fewest weights. Products run at the weights' type.
View experts(const Invocation& call) {
  const View rows = call.tensor("rows");
  const View up = call.tensor("up");
  const View down = call.tensor("down");
  const View shares = call.tensor("shares");
  Emitter& out = call.out;
  const DType factor = bits(up.dtype) < bits(rows.dtype) ? up.dtype : rows.dtype;
  const View wide = matmul(out, out.copy(rows, factor), up.moved(2, 1), rows.dtype);
  const View inner = up.extent(1) == down.extent(2)
                         ? out.define(wide.shape, factor, [&](const Indices& p) { return activated(wide(p), "silu"); })
                         : gated(out, wide, "silu", factor);
  const View parts = matmul(out, inner, down.moved(2, 1), rows.dtype);
  return out
      .reduce(parts.shape, {0}, Combine::Sum, rows.dtype,
              [&](const Indices& p) { return parts(p) * shares({p[1], p[0]}); })
      .selected(0, 0);
}

/// Rows times the transpose of a weight, whatever the types of the two.
View linear(const Invocation& call) {
  View rows = call.tensor("rows");
  View weight = call.tensor("weight");
  const DType dtype = call.dtype("dtype", rows.dtype);
  if (call.has("factor_dtype")) {
    for (View* each : {&rows, &weight}) *each = call.out.copy(*each, call.dtype("factor_dtype", dtype));
  }
  const View product = matmul(call.out, rows, weight.moved(1, 0), dtype);
  const View bias = call.optional_tensor("bias");
  return bias ? call.out.define(product.shape, dtype, [&](const Indices& p) { return product(p) + bias.broadcast(p); })
              : product;
}

}  // namespace

Table engine_table() {
  Table table;
  table.add("add_rms_norm", add_rms_norm);
  table.add_single("gated", [](const Invocation& call) {
    const View input = call.tensor("input");
    return gated(call.out, input, call.word("activation"), input.dtype);
  });
  table.add_single("rotary", rotary);
  table.add("quantise", quantise);
  table.add_single("attention", attention);
  table.add_single("experts", experts);
  table.add_single("linear", linear);
  return table;
}

}  // namespace solbound
