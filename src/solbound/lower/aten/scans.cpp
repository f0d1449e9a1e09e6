// The linear recurrences that the capture makes state-space layers and linear attention from. Steps lie along the first
// axis, and a tensor of states starts with the one before the first step.
#include "solbound/lower/aten/table.h"

namespace solbound::aten {
namespace {

/// Writes `body` at one step of `target`.
void write_step(Emitter& out, const View& target, const Index& step, Combine combine, const Body& body) {
  Axes axes = out.axes();
  const Indices point = join({step}, axes.parallel(part(target.shape, 1)));
  out.write(axes, target(point), combine, body(point));
}

Indices moved_by(const Indices& point, Int steps) { return with(point, 0, point.at(0) + steps); }

/// The states that `next` makes one from another, given the point of a step and the state before it.
template <class Next>
View scan_states(Call call, const View& values, double start, const Next& next) {
  const View initial = call.optional_tensor("initial");
  View states = call.out.declare(with(values.shape, 0, values.extent(0) + 1), values.dtype);
  call.out.assign(states.selected(0, 0), [&](const Indices& p) { return initial.broadcast_or(p, start); });
  call.out.loop(values.extent(0), [&](const Index& t) {
    write_step(call.out, states, t + 1, Combine::Assign,
               [&](const Indices& p) { return next(moved_by(p, -1), states(moved_by(p, -1))); });
  });
  return states;
}

View linear_scan(Call call) {
  const View factors = call.tensor("factors");
  const View addends = call.tensor("addends");
  return scan_states(call, addends, 0,
                     [&](const Indices& p, const Scalar& state) { return factors(p) * state + addends(p); });
}

View running_maximum(Call call) {
  const View shifts = call.tensor("shifts");
  const View values = call.tensor("values");
  return scan_states(call, values, -infinity, [&](const Indices& p, const Scalar& state) {
    return solbound::call(Op::Max, state + shifts(p), values(p));
  });
}

Views linear_scan_gradients(Call call) {
  Emitter& out = call.out;
  const View factors = call.tensor("factors");
  const View states = call.tensors("saved").at(0);
  const View given = call.tensors("gradients").at(0);
  const Int steps = factors.extent(0);
  const View flow = out.declare(states.shape, states.dtype);
  write_step(out, flow, steps, Combine::Assign, given);
  out.loop(steps, [&](const Index& back) {
    write_step(out, flow, steps - 1 - back, Combine::Assign,
               [&](const Indices& p) { return given(p) + factors(p) * flow(moved_by(p, 1)); });
  });
  const View for_addends = flow.sliced(0, 1, steps);
  return {out.define(factors.shape, factors.dtype, [&](const Indices& p) { return for_addends(p) * states(p); }),
          for_addends, flow.selected(0, 0)};
}

/// A matrix of keys by values decays, takes in the outer product of a key and a value, and is read with a query. With
/// `beta` it is the delta rule, which takes in only a share of what the matrix does not yet hold for the key.
class MatrixScan {
 public:
  explicit MatrixScan(Call call)
      : out_(call.out),
        query_(call.tensor("query")),
        key_(call.tensor("key")),
        value_(call.tensor("value")),
        beta_(call.optional_tensor("beta")),
        initial_(call.optional_tensor("initial")),
        steps_(value_.extent(0)),
        last_(value_.rank() - 1),
        wide_(accumulator(value_.dtype)) {
    const View gate = call.tensor("gate");
    decays_ = out_.define(gate.shape, wide_, [&](const Indices& p) { return solbound::call(Op::Exp, gate(p)); });
    if (!beta_) return;
    probe_ = out_.define(key_.shape, key_.dtype, [&](const Indices& p) { return key_(p) * decays_.broadcast(p); });
  }

  /// The outputs and the last state; then, for the gradients, all states and the delta rule's two kinds of values.
  Views forward() const {
    const View states = declare_states();
    const View output = like_values();
    const View last = out_.declare(part(states.shape, 1), states.dtype);
    const View held = beta_ ? like_values() : View{};
    const View fresh = beta_ ? like_values() : value_;
    if (initial_) start(states, 0, initial_);
    out_.loop(steps_, [&](const Index& t) {
      // Without an initial state, the first step finds zeros.
      const Index is_filled = initial_ ? t : t - 1;
      if (beta_) {
        sum_over_keys(held, t, probe_, states, is_filled);
        write_step(out_, fresh, t, Combine::Assign,
                   [&](const Indices& p) { return beta_.broadcast(p) * (value_(p) - held(p)); });
      }
      carry(after(states), t, states, is_filled);
      add_outer_product(after(states), t, key_, fresh);
      sum_over_keys(output, t, query_, after(states), t);
      // Copied inside the loop, so that nothing after it reads the states, and a schedule need not store them.
      Element at = element(t, AxisKind::Parallel, AxisKind::Parallel);
      at.axes.where(t + 1 - steps_);
      out_.write(at.axes, last(part(at.of_states, 1)), Combine::Assign, after(states)(at.of_states));
    });
    return {output, last, states, held, beta_ ? fresh : View{}};
  }

  /// For the query, the key, the value, the gate, beta and the initial state.
  Views gradients(const Views& saved, const View& of_output, const View& of_last) const {
    const View& states = saved.at(2);
    const View& held = saved.at(3);
    const View& fresh = beta_ ? saved.at(4) : value_;
    const View flow = declare_states();
    const View for_fresh = like_values();
    const View for_held = beta_ ? like_values() : View{};
    const View for_query = of_output ? like_keys() : View{};
    const View for_written = like_keys();
    const View for_probe = beta_ ? like_keys() : View{};
    if (of_last) start(flow, steps_, of_last);
    out_.loop(steps_, [&](const Index& back) {
      const Index t = steps_ - 1 - back;
      if (of_output) {
        add_outer_product(after(flow), t, query_, of_output);
        sum_over_values(for_query, t, after(states), of_output);
      }
      sum_over_keys(for_fresh, t, key_, after(flow), t);
      sum_over_values(for_written, t, after(flow), fresh);
      carry(flow, t, after(flow), t);
      if (!beta_) return;
      write_step(out_, for_held, t, Combine::Assign,
                 [&](const Indices& p) { return -beta_.broadcast(p) * for_fresh(p); });
      add_outer_product(flow, t, probe_, for_held);
      sum_over_values(for_probe, t, states, for_held);
    });
    const View for_gate = gate_gradient(states.selected(0, steps_), of_last, [&](const Indices& p) {
      return query_(p) * for_query.broadcast_or(p, 0) - key_(p) * for_written(p) +
             probe_.broadcast_or(p, 0) * for_probe.broadcast_or(p, 0);
    });
    const View for_queries =
        out_.define(key_.shape, query_.dtype, [&](const Indices& p) { return for_query.broadcast_or(p, 0); });
    if (!beta_) return {for_queries, for_written, for_fresh, for_gate, View{}, flow.selected(0, 0)};
    return {
        for_queries,
        out_.define(key_.shape, key_.dtype,
                    [&](const Indices& p) { return for_written(p) + decays_.broadcast(p) * for_probe(p); }),
        out_.define(value_.shape, value_.dtype, [&](const Indices& p) { return beta_.broadcast(p) * for_fresh(p); }),
        for_gate,
        out_.reduce(value_.shape, {last_}, Combine::Sum, wide_,
                    [&](const Indices& p) { return for_fresh(p) * (value_(p) - held(p)); }),
        flow.selected(0, 0)};
  }

 private:
  /// One element of a state at some step, as a point of the keys, of the values and of the states.
  struct Element {
    Axes axes;
    Indices of_keys;
    Indices of_values;
    Indices of_states;
  };

  Element element(const Index& step, AxisKind key_kind, AxisKind value_kind) const {
    Axes axes = out_.axes();
    const Indices leading = join({step}, axes.parallel(part(value_.shape, 1, last_)));
    const Index k = axes.add(key_kind, key_.extent(-1));
    const Index v = axes.add(value_kind, value_.extent(-1));
    return {axes, join(leading, {k}), join(leading, {v}), join(leading, {k, v})};
  }

  View declare_states() const {
    return out_.declare(join(with(key_.shape, 0, steps_ + 1), {value_.extent(-1)}), value_.dtype);
  }
  View like_values() const { return out_.declare(value_.shape, value_.dtype); }
  View like_keys() const { return out_.declare(key_.shape, wide_); }
  View after(const View& states) const { return states.sliced(0, 1, steps_); }

  void start(const View& states, Int step, const View& first) const {
    write_step(out_, states, step, Combine::Sum, [&](const Indices& p) { return first(part(p, 1)); });
  }

  // A statement runs at the steps where its `guard` is at least zero.

  void carry(const View& target, const Index& step, const View& source, const Index& guard) const {
    Element at = element(step, AxisKind::Parallel, AxisKind::Parallel);
    at.axes.where(guard);
    out_.write(at.axes, target(at.of_states), Combine::Sum, decays_.broadcast(at.of_keys) * source(at.of_states));
  }

  void sum_over_keys(const View& target, const Index& step, const View& keys, const View& states,
                     const Index& guard) const {
    Element at = element(step, AxisKind::Contract, AxisKind::Parallel);
    at.axes.where(guard);
    out_.write(at.axes, target(at.of_values), Combine::Sum, keys(at.of_keys) * states(at.of_states));
  }

  void sum_over_values(const View& target, const Index& step, const View& states, const View& values) const {
    const Element at = element(step, AxisKind::Parallel, AxisKind::Contract);
    out_.write(at.axes, target(at.of_keys), Combine::Sum, states(at.of_states) * values(at.of_values));
  }

  /// A contraction over this one step. Kernels take a chunk of steps at once.
  void add_outer_product(const View& states, const Index& step, const View& keys, const View& values) const {
    Element at = element(step, AxisKind::Parallel, AxisKind::Parallel);
    at.axes.contract(1);
    out_.write(at.axes, states(at.of_states), Combine::Sum, keys(at.of_keys) * values(at.of_values));
  }

  /// The sum of the gates so far scales up what reads the state, and scales down what is written to it. So a gate's
  /// gradient is the sum of `terms` from its step on, and takes no work on the states but the last.
  View gate_gradient(const View& last_state, const View& of_last, const Body& terms) const {
    const AxisList shared = decays_.extent(-1) == 1 ? AxisList{last_} : AxisList{};
    const View by_step = out_.reduce(key_.shape, shared, Combine::Sum, wide_, terms).flipped(0);
    View sums = scan(out_, by_step.shape, 0, Combine::Sum, wide_, by_step).flipped(0);
    if (!of_last) return sums;
    const AxisList summed = shared.empty() ? AxisList{last_} : AxisList{last_ - 1, last_};
    const View at_end = out_.reduce(last_state.shape, summed, Combine::Sum, wide_,
                                    [&](const Indices& p) { return last_state(p) * of_last(p); })
                            .selected(last_, 0);
    return out_.define(sums.shape, wide_, [&](const Indices& p) { return sums(p) + at_end.broadcast(p); });
  }

  Emitter& out_;
  View query_;
  View key_;
  View value_;
  View beta_;
  View initial_;
  Int steps_;
  int last_;
  DType wide_;
  View decays_;
  /// The key, decayed, with which the delta rule reads the state before its step.
  View probe_;
};

}  // namespace

void add_scans(Table& table) {
  table.add_single("linear_scan", linear_scan);
  table.add("linear_scan_backward", linear_scan_gradients);
  table.add_single("running_maximum", running_maximum);
  table.add("matrix_scan", [](Call call) { return MatrixScan(call).forward(); });
  table.add("matrix_scan_backward", [](Call call) {
    const Views gradients = call.tensors("gradients");
    return MatrixScan(call).gradients(call.tensors("saved"), gradients.at(0), gradients.at(1));
  });
}

}  // namespace solbound::aten
