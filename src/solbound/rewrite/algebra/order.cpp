#include "solbound/rewrite/algebra/order.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "solbound/affine/effort.h"
#include "solbound/rewrite/draft.h"
#include "solbound/support/hash.h"

namespace solbound {
namespace {

constexpr int most_factors = 5;
constexpr double most_points_counted = 1e18;

double points_of(VariableMask mask, const Shape& extents) {
  double points = 1;
  for (int k = 0; k < length(extents); ++k) points *= (mask & bit(k)) != 0 ? static_cast<double>(extents[k]) : 1;
  return points;
}

/// The variables that select the element written. In `2 * i + s`, where several points meet, the longest does.
VariableMask selecting_variables(const Monomial& term) {
  VariableMask mask = 0;
  for (const Index& index : term.target) {
    const auto values = static_cast<double>(range_of(index, box_of(term.extents)).size());
    if (values >= points_of(index.variables(), term.extents)) {
      mask |= index.variables();
    } else {
      const auto extent = [&](const Index& variable) { return term.extents[variable.as_variable()]; };
      mask |= std::ranges::max(variables_in(index.variables()), {}, extent).variables();
    }
  }
  return mask;
}

/// Gives `inner`, which sums over `summed`, a target with an axis for each other variable, or one for a window such as
/// `i + s` whose variables occur only together. Returns the subscripts at which the outer term finds its values.
Indices choose_axes(Monomial& inner, VariableMask summed) {
  const auto kept_part = [&](const Index& index) {
    return index.filter([&](const Index::Term& term) { return (variables(term) & summed) == 0; });
  };
  Indices all;
  inner.map_indices([&](const Index& index) { return all.emplace_back(index); });
  Indices outer;
  for (VariableMask left = axes_in(all) & ~summed; left != 0;) {
    const int variable = std::countr_zero(left);
    const Index window =
        kept_part(*std::ranges::find_if(all, [&](const Index& index) { return index.variables() & bit(variable); }));
    const auto is_whole_in = [&](const Index& index) {
      const Index kept = kept_part(index);
      const Index rest = kept == window || kept == -window ? index - kept : index;
      return (rest.variables() & (window.variables() | bit(variable))) == 0;
    };
    const Range range = range_of(window, box_of(inner.extents));
    if (static_cast<double>(range.size()) < points_of(window.variables(), inner.extents) &&
        std::ranges::all_of(all, is_whole_in)) {
      const Index axis = inner.target.emplace_back(inner.add_variable(narrow(range.size())));
      inner.map_indices([&](const Index& index) {
        const Index kept = kept_part(index);
        return kept == window || kept == -window ? index - kept + (axis + range.low) * (kept == window ? 1 : -1)
                                                 : index;
      });
      outer.push_back(window - range.low);
      left &= ~window.variables();
    } else {
      outer.push_back(inner.target.emplace_back(Index::variable(variable)));
      left &= ~bit(variable);
    }
  }
  return outer;
}

/// A replacement that is being written. A copy tries another order.
class Ordering {
 public:
  explicit Ordering(const OrderSetting& setting) : setting_(&setting) {}

  Replacement written;

  bool is_fixed(const Scalar& value) const {
    return std::ranges::all_of(value.loads(), [&](const Scalar& load) { return is_fixed(load.slot()); });
  }

  TensorId add_tensor(MadeTensor made) {
    if (length(made.shape) > max_rank) written.cost = infinity;
    written.made.push_back(std::move(made));
    return length(setting_->program.tensors) + length(written.made) - 1;
  }

  /// That of the largest operand, unless that is wider than the setting's or is no type to compute in.
  DType type_for(const Scalar& value) const {
    const std::vector<Scalar> loads = value.loads();
    if (loads.empty()) return setting_->dtype;
    const auto size = [&](const Scalar& load) { return volume(tensor(load.slot()).shape); };
    const DType largest = tensor(std::ranges::max(loads, {}, size).slot()).dtype;
    return largest >= DType::F16 ? std::min(largest, setting_->dtype) : setting_->dtype;
  }

  /// Writes a term, whose coefficient is 1, as one statement.
  void add_line(const Monomial& term, TensorId target) {
    const Scalar body = product(term.factors);
    const VariableMask used = body.variables() | axes_in(term.guards) | axes_in(term.target);
    const VariableMask summed = used & ~selecting_variables(term);
    const bool contracts = summed != 0 && term.factors.size() == 2 && setting_->contracts &&
                           std::ranges::all_of(term.factors, &Scalar::is_direct);
    Nest nest{{}, term.guards, summed != 0 ? Combine::Sum : Combine::Assign, Scalar::load(target, term.target), body};
    for (int k = 0; k < length(term.extents); ++k) {
      const AxisKind reduction = contracts ? AxisKind::Contract : AxisKind::Reduce;
      nest.axes.push_back({(summed & bit(k)) != 0 ? reduction : AxisKind::Parallel, term.extents[k], ""});
    }
    written.lines.push_back(with_axes(std::move(nest), variables_in(used)));
    if (std::popcount(used) > max_axes) written.cost = infinity;
    if (is_fixed(target) || written.cost == infinity) return;
    // The original's cost leaves out padding and masks, so this does too, unless that could get the workload refused.
    double points = points_of(used, term.extents);
    if (!term.guards.empty() && points < most_points_counted && has_steps_to_spare())
      points = static_cast<double>(written.lines.back().domain().size());
    if (summed != 0 && !contracts) written.cost += points;
    for (const Scalar& node : body.nodes()) {
      if (is_operation(node.op()))
        written.cost += contracts ? points : std::min(points, points_of(node.variables(), term.extents));
    }
  }

  /// Writes the term into `target` in its cheapest order.
  void add_term(Monomial term, TensorId target) {
    gather_fixed(term);
    if (length(term.factors) > most_factors) {
      written.cost = infinity;
      return;
    }
    Ordering best(*setting_);
    best.written.cost = setting_->limit;
    search(std::move(term), target, best);
    *this = std::move(best);
  }

 private:
  static Scalar product(const std::vector<Scalar>& factors) {
    Scalar all = 1;
    for (const Scalar& factor : factors) all = all * factor;
    return all;
  }

  bool is_fixed(TensorId id) const {
    const int own = id - length(setting_->program.tensors);
    return own >= 0 ? written.made[own].is_fixed : setting_->is_fixed[id];
  }

  MadeTensor tensor(TensorId id) const {
    const Program& program = setting_->program;
    if (id >= length(program.tensors)) return written.made[id - length(program.tensors)];
    return {program.type(id).shape(), program.type(id).dtype, setting_->is_fixed[id]};
  }

  /// Multiplies the coefficient and each fixed factor into another that has all of its variables.
  void gather_fixed(Monomial& term) const {
    if (term.coefficient != 1) term.factors.emplace_back(std::exchange(term.coefficient, 1));
    for (int a = length(term.factors) - 1; a >= 0; --a) {
      for (Scalar& host : term.factors) {
        const Scalar& guest = term.factors[a];
        if (&host == &guest || (guest.variables() & ~host.variables()) != 0 || !is_fixed(host * guest)) continue;
        host = host * guest;
        term.factors.erase(term.factors.begin() + a);
        break;
      }
    }
  }

  /// The variables that only the factors at `a` and `b` use, guards aside.
  static VariableMask private_to(const Monomial& term, int a, int b) {
    VariableMask others = axes_in(term.target);
    for (int k = 0; k < length(term.factors); ++k) others |= k == a || k == b ? 0 : term.factors[k].variables();
    return (term.factors[a].variables() | term.factors[b].variables()) & ~others;
  }

  /// Puts a new tensor for the factors at `a` and `b`, which may be one, summed over some variables.
  void combine_factors(Monomial& term, int a, int b, VariableMask summed) {
    Monomial inner{term.extents, {}, {}, 1, {term.factors[a]}};
    if (b != a) inner.factors.push_back(term.factors[b]);
    std::erase_if(term.guards, [&](const Index& guard) {
      if ((guard.variables() & summed) != 0) inner.guards.push_back(guard);
      return (guard.variables() & summed) != 0;
    });
    const Indices subscripts = choose_axes(inner, summed);
    const Scalar body = product(inner.factors);
    // The guards that stay outside may be what kept a load in range.
    const Box box = box_of(inner.extents);
    for (const Scalar& load : body.loads()) {
      const Shape shape = tensor(load.slot()).shape;
      for (int k = 0; k < length(shape); ++k) {
        for (const Index& guard : {load[k].index(), shape[k] - 1 - load[k].index()}) {
          if (range_of(guard, box).low < 0 && !std::ranges::count(inner.guards, guard)) inner.guards.push_back(guard);
        }
      }
    }
    Shape shape;
    for (const Index& axis : inner.target) shape.push_back(inner.extents[axis.as_variable()]);
    // Nothing that large is worth making, and its size might not fit in a count.
    if (points_of(axes_in(inner.target), inner.extents) > 1e15) {
      written.cost = infinity;
      shape.assign(shape.size(), 1);
    }
    const TensorId made = add_tensor({shape, type_for(body), is_fixed(body)});
    add_line(inner, made);
    term.factors[a] = Scalar::load(made, subscripts);
    if (b != a) term.factors.erase(term.factors.begin() + b);
  }

  void search(Monomial term, TensorId target, Ordering& best) {
    const int count = length(term.factors);
    for (int a = 0; a < count && count > 1; ++a) {
      // One axis at a time, so that a window is summed along its rows and then along its columns.
      for (const Index& variable : variables_in(private_to(term, a, a)))
        combine_factors(term, a, a, variable.variables());
      if (is_operation(term.factors[a].op())) combine_factors(term, a, a, 0);
    }
    if (written.cost >= best.written.cost) return;
    if (count <= 2) {
      add_line(term, target);
      if (written.cost < best.written.cost) best = std::move(*this);
      return;
    }
    for (int a = 0; a < count; ++a) {
      for (int b = a + 1; b < count && written.cost < best.written.cost; ++b) {
        Ordering next = *this;
        Monomial rest = term;
        const VariableMask summed = private_to(term, a, b);
        const Scalar pair = term.factors[a] * term.factors[b];
        next.combine_factors(rest, a, b, summed);
        if (summed != 0 && is_fixed(pair)) {
          next.written.merges_weights |= !is_fixed(target);
        } else if (summed != 0 && next.written.first_pair.empty()) {
          for (const Scalar& load : pair.loads()) next.written.first_pair.push_back(load.slot());
        }
        next.search(std::move(rest), target, best);
      }
    }
  }

  const OrderSetting* setting_;
};

/// The shape of a term's values: 1 along the axes that it is the same along, whose subscripts become 0.
Shape drop_broadcasts(Monomial& term, Shape shape) {
  for (int k = 0; k < length(shape); ++k) {
    const int variable = term.target[k].as_variable();
    if (variable < 0 || term.extents[variable] != shape[k]) continue;
    const Indices others = with(term.target, k, 0);
    if (((term.factor_variables() | axes_in(term.guards) | axes_in(others)) & bit(variable)) != 0) continue;
    term.target = others;
    shape[k] = 1;
  }
  return shape;
}

/// The element of a tensor that is broadcast to point 0, 1, ... of another.
Scalar broadcast_element(TensorId tensor, const Shape& shape) {
  Indices subscripts;
  for (int k = 0; k < length(shape); ++k) subscripts.push_back(shape[k] == 1 ? 0 : Index::variable(k));
  return Scalar::load(tensor, subscripts);
}

}  // namespace

std::optional<Replacement> cheapest_order(std::vector<Monomial> terms, TensorId result, const OrderSetting& setting,
                                          TermCosts& known) {
  const TensorType& type = setting.program.type(result);
  const Shape shape = type.shape();
  Ordering ordering(setting);
  const auto assign = [&](TensorId target, const Shape& extents, const Scalar& value) {
    ordering.add_line({extents, {}, broadcast_element(target, extents).direct_subscripts(), 1, {value}}, target);
  };
  Scalar sum = 0;
  Scalar bias = 0;
  Shape bias_shape(shape.size(), 1);
  std::ranges::stable_sort(terms, std::greater(), [](const Monomial& term) { return term.factors.size(); });
  const auto least_cost = [&](const Monomial& term) -> double& {
    return known[mix(mix(term.hash(), result), setting.contracts ? 1 : 0)];
  };
  double still_to_come = 0;
  for (const Monomial& term : terms) still_to_come += least_cost(term);
  for (Monomial& term : terms) {
    const double so_far = ordering.written.cost;
    if (so_far + still_to_come >= setting.limit) return std::nullopt;
    double& least = least_cost(term);
    still_to_come -= least;
    const Shape own = drop_broadcasts(term, shape);
    const bool is_bias = std::ranges::all_of(term.factors, [&](const Scalar& each) { return ordering.is_fixed(each); });
    const bool is_all = terms.size() == 1 && own == shape && !is_bias;
    const TensorId target = is_all ? result : ordering.add_tensor({own, type.dtype, is_bias});
    ordering.add_term(std::move(term), target);
    least = std::max(least, std::min(ordering.written.cost, setting.limit) - so_far);
    if (ordering.written.cost >= setting.limit) return std::nullopt;
    if (is_all) return std::move(ordering.written);
    (is_bias ? bias : sum) = (is_bias ? bias : sum) + broadcast_element(target, own);
    for (int k = 0; k < length(shape) && is_bias; ++k) bias_shape[k] = std::max(bias_shape[k], own[k]);
  }
  if (is_operation(bias.op())) {
    const TensorId merged = ordering.add_tensor({bias_shape, type.dtype, true});
    assign(merged, bias_shape, bias);
    bias = broadcast_element(merged, bias_shape);
  }
  assign(result, shape, sum + bias);
  if (ordering.written.cost >= setting.limit) return std::nullopt;
  return std::move(ordering.written);
}

}  // namespace solbound
