#include "solbound/lower/lax/table.h"
#include "solbound/support/text.h"

namespace solbound::lax {
namespace {

void add(Table& table, std::string_view name, const std::function<Scalar(const Scalar&)>& formula) {
  table.add_single(name, [=](Call call) {
    const View input = call.tensor("self");
    return call.out.define(input.shape, result_type(call), [&](const Indices& p) { return formula(input(p)); });
  });
}

/// The cases are `case0`, `case1` and so on.
View select_n(Call call) {
  return call.out.define(broadcast_shapes(call.all_tensors()), result_type(call), [&](const Indices& p) {
    const Scalar which = call.value("which", p);
    Scalar chosen = call.value("case0", p);
    for (int k = 1; call.has(text("case{}", k)); ++k)
      chosen = select(k == 1 ? which : at_most(k, which), call.value(text("case{}", k), p), chosen);
    return chosen;
  });
}

/// A matrix that holds `inside` where the column less the row is from `low` to `high`, and `outside` elsewhere.
View band(Call call) {
  return call.out.define(call.integers("size", 2), result_type(call), [&](const Indices& p) {
    const Scalar diagonal(p[1] - p[0]);
    const Scalar outside = call.number("outside");
    return select(less(diagonal, call.number("low")), outside,
                  select(less(call.number("high"), diagonal), outside, call.number("inside")));
  });
}

View drawn(Call call) {
  View result = call.out.declare(call.integers("size"), result_type(call));
  call.out.call(Builtin::Random, {result}, call.tensors("operands"), call.word("name"));
  return result;
}

}  // namespace

void add_elementwise(Table& table) {
  add(table, "is_finite", [](const Scalar& x) { return less(call(Op::Abs, x), infinity); });
  add(table, "cbrt", [](const Scalar& x) { return call(Op::CopySign, call(Op::Pow, call(Op::Abs, x), 1.0 / 3), x); });
  add(table, "round", [](const Scalar& x) { return call(Op::Trunc, x + call(Op::CopySign, 0.5, x)); });
  table.add_single("select_n", select_n);
  table.add_single("band", band);
  table.add_single("random", drawn);
}

}  // namespace solbound::lax
