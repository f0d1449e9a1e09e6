#include "solbound/lower/operators.h"

namespace solbound {
namespace {

using Cell = Recurrent::Cell;

Scalar sigmoid(const Scalar& value) { return call(Op::Sigmoid, value); }
Scalar tanh(const Scalar& value) { return call(Op::Tanh, value); }
Scalar sigmoid_slope(const Scalar& result) { return result * (1 - result); }
Scalar tanh_slope(const Scalar& result) { return 1 - result * result; }

/// Statements on [step, batch, unit] tensors. The step is given, or else every step.
class Layer {
 public:
  Layer(Emitter& out, const Recurrent& layer)
      : out(out),
        layer(layer),
        steps(layer.input.extent(0)),
        gate_width(layer.input_weight.extent(0)),
        units(gate_width / (layer.cell == Cell::Lstm ? 4 : (layer.cell == Cell::Gru ? 3 : 1))) {
    layer.input.require_axes(3);
  }

  View declare(Int count, Int width) const {
    return out.declare({count, layer.input.extent(1), width}, layer.input.dtype);
  }
  View gate(const View& gates, Int number) const { return gates.sliced(2, number * units, units); }
  /// Of a tensor that starts with the initial state, the states that each step makes.
  View next(const View& states) const { return states.sliced(0, 1, steps); }
  View in_time_order(const View& by_step) const { return layer.is_reversed ? by_step.flipped(0) : by_step; }

  void assign(const View& target, const Index& step, const Body& body) const {
    Axes axes = out.axes();
    const Indices point = join({step}, axes.parallel(part(target.shape, 1)));
    out.write(axes, target(point), Combine::Assign, body(point));
  }

  /// target[step] = source[step] times the transpose of `weight`.
  void project(const View& target, const Index& step, const View& source, const View& weight) const {
    Axes axes = out.axes();
    const Indices point = join({step}, axes.parallel(part(target.shape, 1)));
    const Index k = axes.contract(weight.extent(1));
    out.write(axes, target(point), Combine::Sum, source(with(point, 2, k)) * weight({point.at(2), k}));
  }

  View weight_gradient(const View& gradient, const View& source) const {
    const Int rows = checked_mul(steps, source.extent(1));
    return matmul(out, gradient.reshaped({rows, gradient.extent(2)}).moved(0, 1),
                  source.sliced(0, 0, steps).reshaped({rows, source.extent(2)}), gradient.dtype);
  }

  Emitter& out;
  const Recurrent& layer;
  Int steps;
  Int gate_width;
  Int units;
};

/// `sums(n)` is the input's and the hidden state's share of gate n, each with its bias.
using GateSums = std::function<std::pair<Scalar, Scalar>(Int, const Indices&)>;

void lstm_step(const Layer& at, const Index& t, const RecurrentTrace& trace, const GateSums& sums) {
  const auto gate = [&](Int number) { return at.gate(trace.gates, number); };
  for (Int number = 0; number < 4; ++number) {
    at.assign(gate(number), t, [&](const Indices& p) {
      return call(number == 2 ? Op::Tanh : Op::Sigmoid, sums(number, p).first + sums(number, p).second);
    });
  }
  at.assign(at.next(trace.memory), t,
            [&](const Indices& p) { return gate(1)(p) * trace.memory(p) + gate(0)(p) * gate(2)(p); });
  const View& projection = at.layer.projection;
  const View unprojected = projection ? at.declare(at.steps, at.units) : at.next(trace.hidden);
  at.assign(unprojected, t, [&](const Indices& p) { return gate(3)(p) * tanh(at.next(trace.memory)(p)); });
  if (!projection) return;
  const View projected = at.declare(at.steps, projection.extent(0));
  at.project(projected, t, unprojected, projection);
  at.assign(at.next(trace.hidden), t, projected);
}

void gru_step(const Layer& at, const Index& t, const RecurrentTrace& trace, const GateSums& sums) {
  const auto gate = [&](Int number) { return at.gate(trace.gates, number); };
  for (Int number = 0; number < 2; ++number)
    at.assign(gate(number), t,
              [&](const Indices& p) { return sigmoid(sums(number, p).first + sums(number, p).second); });
  if (at.layer.resets_first) {
    const View reset = at.declare(at.steps, at.units);
    const View projected = at.declare(at.steps, at.units);
    const View bias = at.layer.hidden_bias ? at.layer.hidden_bias.sliced(0, 2 * at.units, at.units) : View{};
    at.assign(reset, t, [&](const Indices& p) { return gate(0)(p) * trace.hidden(p); });
    at.project(projected, t, reset, at.layer.hidden_weight.sliced(0, 2 * at.units, at.units));
    at.assign(gate(2), t,
              [&](const Indices& p) { return tanh(sums(2, p).first + projected(p) + bias.broadcast_or(p, 0)); });
  } else {
    at.assign(at.next(trace.memory), t, [&](const Indices& p) { return sums(2, p).second; });
    at.assign(gate(2), t,
              [&](const Indices& p) { return tanh(sums(2, p).first + gate(0)(p) * at.next(trace.memory)(p)); });
  }
  at.assign(at.next(trace.hidden), t,
            [&](const Indices& p) { return gate(2)(p) + gate(1)(p) * (trace.hidden(p) - gate(2)(p)); });
}

/// The gradients that flow back through time.
struct Flow {
  /// Of each state, from later steps and from outside.
  View hidden;
  View memory;
  /// Of the gates' sums, for the input's share and the hidden state's.
  View input_gates;
  View hidden_gates;
};

void lstm_back_step(const Layer& at, const Index& t, const RecurrentTrace& trace, const View& outside_memory,
                    const Flow& flow) {
  const auto gate = [&](Int number) { return at.gate(trace.gates, number); };
  View above = at.next(flow.hidden);
  if (at.layer.projection) {
    above = at.declare(at.steps, at.units);
    at.project(above, t, at.next(flow.hidden), at.layer.projection.moved(0, 1));
  }
  const auto squashed = [&](const Indices& p) { return tanh(at.next(trace.memory)(p)); };
  const View cell = at.declare(at.steps, at.units);
  at.assign(cell, t, [&](const Indices& p) {
    return at.next(flow.memory)(p) + above(p) * gate(3)(p) * tanh_slope(squashed(p));
  });
  at.assign(at.gate(flow.input_gates, 0), t,
            [&](const Indices& p) { return cell(p) * gate(2)(p) * sigmoid_slope(gate(0)(p)); });
  at.assign(at.gate(flow.input_gates, 1), t,
            [&](const Indices& p) { return cell(p) * trace.memory(p) * sigmoid_slope(gate(1)(p)); });
  at.assign(at.gate(flow.input_gates, 2), t,
            [&](const Indices& p) { return cell(p) * gate(0)(p) * tanh_slope(gate(2)(p)); });
  at.assign(at.gate(flow.input_gates, 3), t,
            [&](const Indices& p) { return above(p) * squashed(p) * sigmoid_slope(gate(3)(p)); });
  at.assign(flow.memory, t, [&](const Indices& p) { return cell(p) * gate(1)(p) + outside_memory.broadcast_or(p, 0); });
}

void gru_back_step(const Layer& at, const Index& t, const RecurrentTrace& trace, const Flow& flow) {
  const auto gate = [&](Int number) { return at.gate(trace.gates, number); };
  const View above = at.next(flow.hidden);
  const View fresh = at.gate(flow.input_gates, 2);
  at.assign(fresh, t, [&](const Indices& p) { return above(p) * (1 - gate(1)(p)) * tanh_slope(gate(2)(p)); });
  at.assign(at.gate(flow.input_gates, 1), t,
            [&](const Indices& p) { return above(p) * (trace.hidden(p) - gate(2)(p)) * sigmoid_slope(gate(1)(p)); });
  at.assign(at.gate(flow.input_gates, 0), t,
            [&](const Indices& p) { return fresh(p) * at.next(trace.memory)(p) * sigmoid_slope(gate(0)(p)); });
  at.assign(flow.hidden_gates.sliced(2, 0, 2 * at.units), t, flow.input_gates);
  at.assign(at.gate(flow.hidden_gates, 2), t, [&](const Indices& p) { return fresh(p) * gate(0)(p); });
}

}  // namespace

RecurrentTrace recur(Emitter& out, const Recurrent& layer) {
  const Layer at(out, layer);
  const bool is_gated = layer.cell == Cell::Gru || layer.cell == Cell::Lstm;
  const View from_input = at.in_time_order(matmul(out, layer.input, layer.input_weight.moved(0, 1), layer.input.dtype));
  const View from_hidden = at.declare(at.steps, layer.resets_first ? 2 * at.units : at.gate_width);
  RecurrentTrace trace{at.declare(at.steps + 1, layer.hidden.extent(1)),
                       is_gated ? at.declare(at.steps + 1, at.units) : View{},
                       is_gated ? at.declare(at.steps, at.gate_width) : View{}};
  out.assign(trace.hidden.selected(0, 0), layer.hidden);
  if (layer.memory) out.assign(trace.memory.selected(0, 0), layer.memory);
  const GateSums sums = [&](Int number, const Indices& point) {
    const Indices p = with(point, 2, point.at(2) + number * at.units);
    return std::pair(from_input(p) + layer.input_bias.broadcast_or(p, 0),
                     from_hidden(p) + layer.hidden_bias.broadcast_or(p, 0));
  };
  out.loop(at.steps, [&](const Index& t) {
    at.project(from_hidden, t, trace.hidden, layer.hidden_weight);
    if (layer.cell == Cell::Lstm) lstm_step(at, t, trace, sums);
    if (layer.cell == Cell::Gru) gru_step(at, t, trace, sums);
    if (is_gated) return;
    at.assign(at.next(trace.hidden), t, [&](const Indices& p) {
      const Scalar sum = sums(0, p).first + sums(0, p).second;
      return layer.cell == Cell::Tanh ? tanh(sum) : call(Op::Max, sum, 0);
    });
  });
  return trace;
}

Recurrent recurrent_gradients(Emitter& out, const Recurrent& layer, const RecurrentTrace& trace,
                              const RecurrentTrace& gradient) {
  const Layer at(out, layer);
  const Int width = layer.hidden.extent(1);
  const bool is_lstm = layer.cell == Cell::Lstm;
  Flow flow{at.declare(at.steps + 1, width), is_lstm ? at.declare(at.steps + 1, at.units) : View{},
            at.declare(at.steps, at.gate_width)};
  flow.hidden_gates = layer.cell == Cell::Gru ? at.declare(at.steps, at.gate_width) : flow.input_gates;
  const View through_weights = at.declare(at.steps, width);
  at.assign(flow.hidden, at.steps, [&](const Indices& p) { return gradient.hidden.broadcast_or(p, 0); });
  if (is_lstm) at.assign(flow.memory, at.steps, [&](const Indices& p) { return gradient.memory.broadcast_or(p, 0); });
  out.loop(at.steps, [&](const Index& back) {
    const Index t = at.steps - 1 - back;
    if (is_lstm) {
      lstm_back_step(at, t, trace, gradient.memory, flow);
    } else if (layer.cell == Cell::Gru) {
      gru_back_step(at, t, trace, flow);
    } else {
      at.assign(flow.input_gates, t, [&](const Indices& p) {
        const Scalar state = at.next(trace.hidden)(p);
        return at.next(flow.hidden)(p) * (layer.cell == Cell::Tanh ? tanh_slope(state) : less(0, state));
      });
    }
    at.project(through_weights, t, flow.hidden_gates, layer.hidden_weight.moved(0, 1));
    at.assign(flow.hidden, t, [&](const Indices& p) {
      const Scalar kept = layer.cell == Cell::Gru ? at.next(flow.hidden)(p) * at.gate(trace.gates, 1)(p) : 0;
      return through_weights(p) + kept + gradient.hidden.broadcast_or(p, 0);
    });
  });
  const auto bias_gradient = [&](const View& gates) {
    return drop_axes(reduce(out, gates, {0, 1}, Combine::Sum, gates.dtype), {0, 1});
  };
  Recurrent result{layer.cell,
                   matmul(out, at.in_time_order(flow.input_gates), layer.input_weight, layer.input.dtype),
                   flow.hidden.selected(0, 0),
                   is_lstm ? flow.memory.selected(0, 0) : View{},
                   at.weight_gradient(at.in_time_order(flow.input_gates), layer.input),
                   at.weight_gradient(flow.hidden_gates, trace.hidden),
                   bias_gradient(flow.input_gates),
                   bias_gradient(flow.hidden_gates)};
  if (layer.projection) {
    const View unprojected = out.define(at.next(trace.memory).shape, layer.input.dtype, [&](const Indices& p) {
      return at.gate(trace.gates, 3)(p) * tanh(at.next(trace.memory)(p));
    });
    result.projection = at.weight_gradient(at.next(flow.hidden), unprojected);
  }
  return result;
}

}  // namespace solbound
