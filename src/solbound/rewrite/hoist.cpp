#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "solbound/einsum/product.h"
#include "solbound/rewrite/rules.h"

namespace solbound {
namespace {

/// Whether the line's result can pass through a temporary that has some of its axes.
bool is_divisible(const Nest& nest) {
  const auto is_fixed = [](const Axis& axis) { return axis.reduces() || axes_in(axis.extent) == 0; };
  const int rank = std::popcount(all_axes(nest) & ~nest.reduction_axes());
  return nest.target.is_direct() && (nest.target.variables() & nest.reduction_axes()) == 0 && rank <= max_rank &&
         std::ranges::all_of(nest.axes, is_fixed);
}

bool is_divisible_sum(const Nest& nest) {
  return nest.combine == Combine::Sum && nest.reduction_axes() != 0 && is_divisible(nest);
}

Indices guards_within(const Nest& nest, VariableMask axes) {
  Indices guards = nest.guards;
  std::erase_if(guards, [&](const Index& guard) { return (axes_in(guard) & ~axes) != 0; });
  return guards;
}

/// Leaves the line to combine `value` into its target, with its reduction done already.
void finish_with(Nest& nest, const Scalar& value) {
  const VariableMask kept = all_axes(nest) & ~nest.reduction_axes();
  nest.body = value;
  nest.guards = guards_within(nest, kept);
  nest = with_axes(nest, variables_in(kept));
}

/// Adds a line before this one that sums `term` as it does. Returns the sum.
Scalar sum_before(Draft& draft, int position, const Scalar& term, DType type) {
  DraftLine sum = draft.lines[position];
  sum.nest.target = draft.add_temporary(sum.nest, all_axes(sum.nest) & ~sum.nest.reduction_axes(), type);
  sum.nest.body = term;
  draft.lines.insert(draft.lines.begin() + position, sum);
  return sum.nest.target;
}

/// value = inside * times / over
struct Factored {
  Scalar inside = 1;
  Scalar times = 1;
  Scalar over = 1;
};

Factored factored(const Scalar& value, const std::function<bool(const Scalar&)>& comes_out) {
  if (value.op() == Op::Mul || value.op() == Op::Div) {
    const Factored a = factored(value[0], comes_out);
    const Factored b = factored(value[1], comes_out);
    if (value.op() == Op::Mul) return {a.inside * b.inside, a.times * b.times, a.over * b.over};
    return {a.inside / b.inside, a.times * b.over, a.over * b.times};
  }
  if (comes_out(value)) return {1, value};
  if (value.op() != Op::Neg) return {value};
  const Factored a = factored(value[0], comes_out);
  return {a.inside, -a.times, a.over};
}

/// The first line of the outermost loop around a line.
int loop_start(const Draft& draft, int position) {
  const auto outermost = [&](int k) { return draft.program.outermost_loop(draft.lines[k].place.loop); };
  int first = position;
  while (first > 0 && outermost(first - 1) == outermost(position)) --first;
  return first;
}

bool is_written_from(const Draft& draft, int first, const std::vector<TensorId>& tensors) {
  return std::any_of(draft.lines.begin() + first, draft.lines.end(), [&](const DraftLine& line) {
    const std::vector<TensorId> written = line.written();
    return std::ranges::find_first_of(written, tensors) != written.end();
  });
}

}  // namespace

bool leave_loops(Draft& draft, int position) {
  DraftLine line = draft.lines[position];
  Nest& nest = line.nest;
  const auto is_fixed = [](const Axis& axis) { return axes_in(axis.extent) == 0; };
  if (line.place.loop == none || !nest.target.is_direct() || !std::ranges::all_of(nest.axes, is_fixed)) return false;
  const int first = loop_start(draft, position);
  if (is_written_from(draft, first, line.read())) return false;
  const VariableMask looped = nest.axes_of(AxisKind::Sequential);
  const bool accumulates = nest.combine != Combine::Assign && nest.scan_axis() < 0;
  for (const Index& index : variables_in(looped)) {
    const bool is_subscript = std::ranges::count(nest.target.direct_subscripts(), index) > 0;
    if (accumulates && !is_subscript && (nest.target.variables() & index.variables()) != 0) return false;
    nest.axes[index.as_variable()].kind = accumulates && !is_subscript ? AxisKind::Reduce : AxisKind::Parallel;
  }
  line.place.loop = none;
  if (Kernel kernel = draft.program.kernels[line.place.kernel]; std::exchange(kernel.loop, none) != none) {
    line.place.kernel = length(draft.program.kernels);
    draft.program.kernels.push_back(std::move(kernel));
  }
  draft.lines.erase(draft.lines.begin() + position);
  draft.lines.insert(draft.lines.begin() + first, std::move(line));
  return true;
}

bool hoist_statement(Draft& draft, int position) {
  DraftLine once = draft.lines[position];
  Nest& nest = once.nest;
  const VariableMask reduced = nest.reduction_axes();
  const VariableMask scanned = nest.axes_of(AxisKind::Scan);
  const VariableMask looped = nest.axes_of(AxisKind::Sequential);
  if (!is_divisible(nest) || !nest.body.has_loads() || (scanned != 0 && !nest.guards.empty())) return false;
  // The lift counts each operation over its own axes already. Only a reader of the result gains from knowing them.
  if ((reduced | scanned) == 0 && (!is_operation(nest.body.op()) || !draft.is_read(once.target()))) return false;

  VariableMask needed = axes_in(nest.body) | reduced | scanned | looped;
  const bool is_guarded = looped != 0 || !draft.needs_no_guard(nest, nest.body);
  for (const Index& guard : nest.guards) {
    if (is_guarded || (guard.variables() & reduced) != 0) needed |= axes_in(guard);
  }
  const bool is_final = nest.combine == Combine::Assign || draft.owns_target(once);
  const std::optional<DType> type = is_final ? draft.dtype(once.target()) : draft.intermediate_type(once);
  if (needed == all_axes(nest) || !type) return false;

  nest.target = draft.add_temporary(nest, needed & ~reduced, *type);
  Nest& rest = draft.lines[position].nest;
  if (scanned != 0) rest.axes[rest.scan_axis()].kind = AxisKind::Parallel;
  finish_with(rest, nest.target);
  if ((reduced | scanned) == 0) nest.combine = Combine::Assign;
  nest.guards = guards_within(nest, needed);
  nest = with_axes(nest, variables_in(needed));
  draft.lines.insert(draft.lines.begin() + position, std::move(once));
  return true;
}

bool hoist_factors(Draft& draft, int position) {
  const Nest nest = draft.lines[position].nest;
  if (!is_divisible_sum(nest)) return false;
  const VariableMask reduced = nest.reduction_axes();
  // Beside an empty sum, a factor could be out of range or a divisor zero.
  Indices first_term = variables_from(0, length(nest.axes));
  bool has_terms = true;
  for (const Index& axis : variables_in(reduced)) {
    first_term[axis.as_variable()] = 0;
    has_terms &= always_holds(nest, nest.axes[axis.as_variable()].extent - 1);
  }
  for (const Index& guard : nest.guards)
    has_terms &= (guard.variables() & reduced) == 0 || always_holds(nest, guard.substitute(first_term));
  const Factored parts = factored(nest.body, [&](const Scalar& factor) {
    return has_terms ? (factor.variables() & reduced) == 0
                     : factor.op() == Op::Constant && std::isnormal(factor.constant());
  });
  const std::optional<DType> type = draft.intermediate_type(draft.lines[position]);
  if (!type || (parts.times.is(1) && parts.over.is(1))) return false;
  if (parts.times == parts.over && !parts.times.has_loads() && axes_in(parts.times) == 0) {
    draft.lines[position].nest.body = parts.inside;
    return true;
  }
  const Scalar sum = sum_before(draft, position, parts.inside, *type);
  finish_with(draft.lines[position + 1].nest, parts.times.is(1) ? sum / parts.over : sum * (parts.times / parts.over));
  return true;
}

bool split_terms(Draft& draft, int position) {
  const Nest nest = draft.lines[position].nest;
  if (!is_divisible_sum(nest) || (nest.body.op() != Op::Add && nest.body.op() != Op::Sub)) return false;
  const auto gains = [&](const Scalar& term) {
    return axes_in(term) != axes_in(nest.body) || contracted_factors({nest.axes, {}, nest.combine, nest.target, term});
  };
  const std::optional<DType> type = draft.intermediate_type(draft.lines[position]);
  if (!type || std::ranges::none_of(nest.body.operands(), gains)) return false;
  const Scalar left = sum_before(draft, position, nest.body[0], *type);
  const Scalar right = sum_before(draft, position + 1, nest.body[1], *type);
  finish_with(draft.lines[position + 2].nest, call(nest.body.op(), left, right));
  return true;
}

}  // namespace solbound
