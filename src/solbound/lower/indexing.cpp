#include <algorithm>
#include <bit>

#include "solbound/lower/operators.h"

namespace solbound {
namespace {

/// An index at a position. It stays an index if the coordinates that it uses are.
Scalar evaluated(const Index& index, const Position& at) {
  Indices direct;
  VariableMask indirect = 0;
  for (const Scalar& coordinate : at) {
    if (coordinate.op() != Op::IndexValue) indirect |= bit(length(direct));
    direct.push_back(coordinate.index());
  }
  const Index plain =
      (index.filter([&](const Index::Term& term) { return (variables(term) & indirect) == 0; }) + index.constant())
          .substitute(direct);
  Scalar sum = plain == 0 && (index.variables() & indirect) != 0 ? Scalar(0.0) : Scalar(plain);
  for (const Index::Term& term : index.terms()) {
    if ((variables(term) & indirect) == 0) continue;
    Scalar factor = term.atom ? evaluated(term.atom->left, at) : at[term.variable];
    if (term.atom) {
      const Scalar divisor = real(term.atom->right.constant());
      factor =
          term.atom->kind == Atom::Kind::Quotient ? call(Op::Floor, factor / divisor) : call(Op::Mod, factor, divisor);
    }
    sum = sum + factor * real(term.coefficient);
  }
  return sum;
}

}  // namespace

Position position(const Indices& point) { return Position(point.begin(), point.end()); }

Scalar wrapped(const Scalar& index, Int extent) { return select(less(index, 0), index + real(extent), index); }

Scalar element(const View& source, const Position& at) {
  source.require_axes(at.size());
  Position subscripts;
  for (const Index& subscript : source.subscripts) subscripts.push_back(evaluated(subscript, at));
  return Scalar::load(source.tensor, subscripts);
}

View gather(Emitter& out, const View& source, const Shape& shape, const Locator& locate) {
  const View table = out.whole(source);
  return out.define(shape, source.dtype, [&](const Indices& p) { return element(table, locate(p)); });
}

void scatter(Emitter& out, const View& target, const Shape& shape, const Locator& locate, Combine combine,
             const Body& value) {
  const Indices point = variables_from(0, length(shape));
  const Scalar written = element(target, locate(point));
  const Indices direct = written.direct_subscripts();
  Axes axes = out.axes();
  for (int k = 0; k < length(shape); ++k) {
    const bool is_apart = combine == Combine::Assign || std::ranges::count(direct, point[k]) > 0;
    axes.add(is_apart ? AxisKind::Parallel : AxisKind::Reduce, shape[k]);
  }
  out.write(axes, written, combine, value(point));
}

View tally(Emitter& out, const View& indices, Int bins, const View& weights) {
  View totals = out.declare({bins}, weights ? weights.dtype : DType::I64);
  scatter(
      out, totals, indices.shape, [&](const Indices& p) { return Position{indices(p)}; }, Combine::Sum,
      [&](const Indices& p) { return weights.broadcast_or(p, 1); });
  return totals;
}

View marks_up_to(Emitter& out, const View& marks, Int count) {
  return scan(out, {count}, 0, Combine::Sum, DType::I64, tally(out, marks, count + 1));
}

// Bisection, a bit of the answer at a time.
View search_sorted(Emitter& out, const View& sorted, const View& values, bool or_equal) {
  const Int extent = sorted.extent(-1);
  const View table = out.whole(sorted);
  View found = out.define(values.shape, DType::I64, [](const Indices&) { return 0; });
  for (auto step = static_cast<Int>(std::bit_floor(static_cast<std::uint64_t>(extent))); step > 0; step /= 2) {
    found = out.define(values.shape, DType::I64, [&](const Indices& p) {
      const Scalar trial = call(Op::Min, found(p) + real(step), real(extent));
      const Scalar probe = element(table, join(position(part(p, 0, sorted.rank() - 1)), {trial - 1}));
      return select(or_equal ? less(values(p), probe) : at_most(values(p), probe), found(p), trial);
    });
  }
  return found;
}

View concatenate(Emitter& out, const Views& parts, int axis, DType dtype) {
  Int total = 0;
  for (const View& each : parts) total = checked_add(total, each.extent(axis));
  View whole = out.declare(with(parts[0].shape, axis, total), dtype);
  Int start = 0;
  for (const View& each : parts) {
    out.assign(whole.sliced(axis, start, each.extent(axis)), each);
    start += each.extent(axis);
  }
  return whole;
}

Views sort(Emitter& out, const View& input, int axis, Int count, bool descending) {
  const int last = input.rank() - 1;
  const View rows = input.moved(axis, last);
  // Minus infinity stands in for NaN, which comes first in a descending order.
  const View keys = descending
                        ? out.define(rows.shape, DType::F64,
                                     [&](const Indices& p) { return select(is_nan(rows(p)), -infinity, -rows(p)); })
                        : rows;
  const View order = out.declare(with(rows.shape, last, count), DType::I64);
  out.call(Builtin::Argsort, {order}, {keys});
  const View values =
      gather(out, rows, order.shape, [&](const Indices& p) { return with(position(p), last, order(p)); });
  return {values.moved(last, axis), order.moved(last, axis)};
}

}  // namespace solbound
