#include "solbound/lower/operators.h"

namespace solbound {
namespace {

/// Writes nests over the score matrix. A causal mask is a guard on all of them.
class Scores {
 public:
  Scores(Emitter& out, const Attention& operands)
      : out_(out), operands_(operands), wide_(accumulator(operands.query.dtype)) {
    Views leading;
    for (const View& each : {operands.query, operands.key, operands.value}) {
      if (each.rank() < 2) throw InputError("queries, keys and values need at least two axes");
      leading.push_back({.shape = part(each.shape, 0, each.rank() - 2)});
      if (is_grouped(each)) leading.back().shape.back() = 1;
    }
    shape_ = join(broadcast_shapes(leading), {operands.query.extent(-2), operands.key.extent(-2)});
  }

  /// The query's position is the last but one coordinate of a point, and the key's is the last.
  Scalar by_query(const View& rows, const Indices& point, const Index& feature) const {
    return rows.broadcast(with(point, last(), feature));
  }
  Scalar by_key(const View& rows, const Indices& point, const Index& feature) const {
    Indices own = with(with(point, last() - 1, point[last()]), last(), feature);
    if (is_grouped(rows)) own[last() - 2] = own[last() - 2] / (operands_.query.extent(-3) / rows.extent(-3));
    return rows.broadcast(own);
  }

  View define(const Body& body) const { return define(wide_, body); }
  View define(DType dtype, const Body& body) const {
    View target = out_.declare(shape_, dtype);
    const auto [axes, point] = nest(shape_, AxisKind::Parallel, AxisKind::Parallel);
    out_.write(axes, target(point), Combine::Assign, body(point));
    return target;
  }

  View along_keys(Combine combine, const Body& body) const {
    View target = out_.declare(with(shape_, last(), 1), wide_);
    const auto [axes, point] = nest(shape_, AxisKind::Parallel, AxisKind::Reduce);
    out_.write(axes, target.broadcast(point), combine, body(point));
    return target;
  }

  /// Each query-side row times each key-side row.
  View pairs(const View& queries, const View& keys) const {
    View target = out_.declare(shape_, wide_);
    auto [axes, point] = nest(shape_, AxisKind::Parallel, AxisKind::Parallel);
    const Index feature = axes.contract(keys.extent(-1));
    out_.write(axes, target(point), Combine::Sum, by_query(queries, point, feature) * by_key(keys, point, feature));
    return target;
  }

  /// For each query, the key-side rows mixed by `weights`.
  View mix_keys(const View& weights, const View& keys, const Shape& shape) const {
    View target = out_.declare(shape, operands_.query.dtype);
    auto [axes, point] = nest(shape, AxisKind::Parallel, AxisKind::Contract);
    const Index feature = axes.parallel(keys.extent(-1));
    out_.write(axes, by_query(target, point, feature), Combine::Sum, weights(point) * by_key(keys, point, feature));
    return target;
  }

  /// For each key, the query-side rows mixed by `weights`.
  View mix_queries(const View& weights, const View& queries, const Shape& shape) const {
    View target = out_.declare(shape, operands_.query.dtype);
    auto [axes, point] = nest(shape, AxisKind::Contract, AxisKind::Parallel);
    const Index feature = axes.parallel(queries.extent(-1));
    out_.write(axes, by_key(target, point, feature), Combine::Sum, weights(point) * by_query(queries, point, feature));
    return target;
  }

  View sum_into(const View& scores, const Shape& shape) const {
    View target = out_.declare(shape, operands_.query.dtype);
    const auto [axes, point] = nest(shape, AxisKind::Reduce, AxisKind::Reduce);
    out_.write(axes, target.broadcast(point), Combine::Sum, scores(point));
    return target;
  }

  View probabilities() const {
    const View products = pairs(operands_.query, operands_.key);
    const View& mask = operands_.mask;
    const View scores = define([&](const Indices& p) {
      const double cap = operands_.soft_cap;
      const Scalar score =
          cap > 0 ? call(Op::Tanh, products(p) * (operands_.scale / cap)) * cap : products(p) * operands_.scale;
      return mask && mask.dtype == DType::Bool ? select(mask.broadcast(p), score, -infinity)
                                               : score + mask.broadcast_or(p, 0);
    });
    const View largest = along_keys(Combine::Max, scores);
    // The limits keep a row that is masked throughout at zero.
    const View powers = define(
        [&](const Indices& p) { return call(Op::Exp, scores(p) - call(Op::Max, largest.broadcast(p), -1e300)); });
    const View sums = along_keys(Combine::Sum, powers);
    return define([&](const Indices& p) { return powers(p) / call(Op::Max, sums.broadcast(p), 1); });
  }

  View dropped(const View& scores) const {
    if (!operands_.kept) return scores;
    return define(
        [&](const Indices& p) { return select(operands_.kept.broadcast(p), scores(p) / (1 - operands_.dropout), 0); });
  }

  Shape output_shape() const { return with(shape_, last(), operands_.value.extent(-1)); }

 private:
  int last() const { return length(shape_) - 1; }
  bool is_grouped(const View& rows) const {
    return rows.rank() > 2 && operands_.query.rank() > 2 && rows.extent(-3) > 1 &&
           rows.extent(-3) < operands_.query.extent(-3);
  }

  /// A leading axis is summed where the target is narrower than the scores.
  std::pair<Axes, Indices> nest(const Shape& target, AxisKind query_kind, AxisKind key_kind) const {
    Axes axes = out_.axes();
    Indices point;
    for (int k = 0; k < last() - 1; ++k) {
      const int own = k + length(target) - length(shape_);
      point.push_back(own >= 0 && target[own] == shape_[k] ? axes.parallel(shape_[k]) : axes.reduce(shape_[k]));
    }
    point.push_back(axes.add(query_kind, shape_[last() - 1]));
    point.push_back(axes.add(key_kind, shape_[last()]));
    if (operands_.is_causal) {
      const Index distance = point[last() - 1] + operands_.earlier_keys - point[last()];
      axes.where(distance);
      if (operands_.window > 0) axes.where(-distance + (operands_.window - 1));
    }
    return {axes, point};
  }

  Emitter& out_;
  const Attention& operands_;
  DType wide_;
  Shape shape_;
};

}  // namespace

View attend(Emitter& out, const Attention& operands) {
  const Scores scores(out, operands);
  return scores.mix_keys(scores.dropped(scores.probabilities()), operands.value, scores.output_shape());
}

// The probabilities are formed again, as fused kernels do. The lift merges them with those of the forward pass.
Views attention_gradients(Emitter& out, const Attention& operands, const View& gradient) {
  const Scores scores(out, operands);
  const View probabilities = scores.probabilities();
  const View for_value = scores.mix_queries(scores.dropped(probabilities), gradient, operands.value.shape);
  const View for_probabilities = scores.dropped(scores.pairs(gradient, operands.value));
  const View expected =
      scores.along_keys(Combine::Sum, [&](const Indices& p) { return for_probabilities(p) * probabilities(p); });
  const View for_scores = scores.define(
      [&](const Indices& p) { return probabilities(p) * (for_probabilities(p) - expected.broadcast(p)); });
  const View for_products =
      scores.define(operands.query.dtype, [&](const Indices& p) { return for_scores(p) * operands.scale; });
  return {scores.mix_keys(for_products, operands.key, operands.query.shape),
          scores.mix_queries(for_products, operands.query, operands.key.shape), for_value,
          operands.mask ? scores.sum_into(for_scores, operands.mask.shape) : View{}};
}

}  // namespace solbound
