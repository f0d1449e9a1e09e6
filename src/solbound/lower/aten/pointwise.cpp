#include <numbers>

#include "solbound/lower/aten/table.h"

namespace solbound::aten {
namespace {

/// The arguments of an operator at one point of its result.
class Point {
 public:
  Point(Call invocation, const Indices& point, DType common) : args(invocation), point_(point), common_(common) {}

  Scalar operator()(std::string_view name) const { return args.value(name, point_); }
  /// A number is first rounded to the operands' type, as PyTorch does before it compares.
  Scalar rounded(std::string_view name) const {
    return args.is_tensor(name) || !is_float(common_) ? (*this)(name) : stored_as(common_, args.number(name));
  }
  Scalar x() const { return rounded(args.either({"self", "input"})); }
  Scalar y() const { return rounded("other"); }
  Scalar gradient() const { return (*this)(args.either({"grad_output", "grad_out", "grad"})); }

  Call args;

 private:
  const Indices& point_;
  DType common_;
};

using At = const Point&;
using Formula = std::function<Scalar(At)>;
enum class Yields : std::uint8_t { Promoted, Float, Bool, Self };

void add(Table& table, std::string_view names, Yields yields, const Formula& formula) {
  table.add_single(names, [=](Call call) {
    const DType common = call.promoted(
        {"self", "input", "other", "exponent", "min", "max", "end", "tensor1", "tensor2", "grad_output", "grad"});
    DType dtype = yields == Yields::Float && !call.has("rounding_mode") ? floating(common) : common;
    if (yields == Yields::Bool) dtype = DType::Bool;
    if (yields == Yields::Self) dtype = call.tensor("self").dtype;
    return call.out.define(broadcast_shapes(call.all_tensors()), dtype,
                           [&](const Indices& p) { return formula(Point(call, p, common)); });
  });
}

Scalar exp(const Scalar& x) { return call(Op::Exp, x); }
Scalar sigmoid(const Scalar& x) { return call(Op::Sigmoid, x); }
Scalar softplus(const Scalar& x) { return select(less(20, x), x, call(Op::Log1p, exp(x))); }
Scalar normal_cdf(const Scalar& x) { return 0.5 * (1 + call(Op::Erf, x * (std::numbers::sqrt2 / 2))); }
constexpr double gelu_slope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double gelu_cubic = 0.044715;
Scalar gelu_tanh(const Scalar& x) { return call(Op::Tanh, x * (gelu_slope + gelu_slope * gelu_cubic * (x * x))); }

Scalar rounded_quotient(At a, std::string_view mode) {
  return mode.empty() ? a("self") / a("other") : call(mode == "floor" ? Op::Floor : Op::Trunc, a.x() / a.y());
}

void add_functions(Table& table) {
  for (const Op op :
       {Op::Sqrt,  Op::Rsqrt, Op::Exp,   Op::Exp2,    Op::Expm1, Op::Log,  Op::Log2,   Op::Log10,  Op::Log1p,
        Op::Sin,   Op::Cos,   Op::Tan,   Op::Asin,    Op::Acos,  Op::Atan, Op::Sinh,   Op::Cosh,   Op::Tanh,
        Op::Asinh, Op::Acosh, Op::Atanh, Op::Sigmoid, Op::Erf,   Op::Erfc, Op::Erfinv, Op::Lgamma, Op::Digamma}) {
    add(table, info(op).name, Yields::Float, [op](At a) { return call(op, a.x()); });
  }
  for (const Op op : {Op::Neg, Op::Abs, Op::Sign, Op::Floor, Op::Ceil, Op::Trunc})
    add(table, info(op).name, Yields::Promoted, [op](At a) { return call(op, a.x()); });
  add(table, "round", Yields::Promoted, [](At a) {
    const double scale = apply(Op::Pow, 10, a.args.number("decimals", 0));
    return call(Op::Round, a.x() * scale) / scale;
  });
  add(table, "reciprocal", Yields::Float, [](At a) { return 1 / a.x(); });
  add(table, "angle", Yields::Float, [](At a) { return select(less(a.x(), 0), std::numbers::pi, 0); });
  add(table, "special_ndtri", Yields::Float,
      [](At a) { return std::numbers::sqrt2 * call(Op::Erfinv, 2 * a.x() - 1); });
  add(table, "atan2", Yields::Float, [](At a) { return call(Op::Atan2, a.x(), a.y()); });
  add(table, "copysign", Yields::Float, [](At a) { return call(Op::CopySign, a.x(), a.y()); });
  add(table, "hypot", Yields::Float, [](At a) { return call(Op::Sqrt, a.x() * a.x() + a.y() * a.y()); });
}

void add_arithmetic(Table& table) {
  const auto alpha = [](At a) { return a.args.number("alpha", 1); };
  add(table, "add", Yields::Promoted, [=](At a) { return a("self") + a("other") * alpha(a); });
  add(table, "sub", Yields::Promoted, [=](At a) { return a("self") - a("other") * alpha(a); });
  add(table, "rsub", Yields::Promoted, [=](At a) { return a("other") - a("self") * alpha(a); });
  add(table, "mul", Yields::Promoted, [](At a) { return a("self") * a("other"); });
  add(table, "div", Yields::Float, [](At a) { return rounded_quotient(a, a.args.word("rounding_mode")); });
  add(table, "floor_divide", Yields::Promoted, [](At a) { return rounded_quotient(a, "floor"); });
  add(table, "remainder", Yields::Promoted, [](At a) { return call(Op::Mod, a.x(), a.y()); });
  add(table, "fmod", Yields::Promoted, [](At a) { return call(Op::Fmod, a.x(), a.y()); });
  add(table, "pow", Yields::Promoted,
      [](At a) { return a("exponent").is(2) ? a.x() * a.x() : call(Op::Pow, a.x(), a("exponent")); });
  add(table, "maximum", Yields::Promoted, [](At a) { return call(Op::Max, a.x(), a.y()); });
  add(table, "minimum", Yields::Promoted, [](At a) { return call(Op::Min, a.x(), a.y()); });
  add(table, "fmax", Yields::Promoted,
      [](At a) { return select(call(Op::Or, is_nan(a.x()), less(a.x(), a.y())), a.y(), a.x()); });
  add(table, "fmin", Yields::Promoted,
      [](At a) { return select(call(Op::Or, is_nan(a.x()), less(a.y(), a.x())), a.y(), a.x()); });
  add(table, "addcmul", Yields::Promoted, [](At a) { return a.x() + a("tensor1") * a("tensor2") * a("value"); });
  add(table, "addcdiv", Yields::Float, [](At a) { return a.x() + a("tensor1") / a("tensor2") * a("value"); });
  add(table, "lerp", Yields::Promoted, [](At a) { return a.x() + a("weight") * (a("end") - a.x()); });
  add(table, "clamp clamp_min clamp_max", Yields::Promoted, [](At a) {
    const Scalar raised = a.args.has("min") ? call(Op::Max, a.x(), a("min")) : a.x();
    return a.args.has("max") ? call(Op::Min, raised, a("max")) : raised;
  });
}

void add_logic(Table& table) {
  for (const Op op : {Op::Eq, Op::Ne, Op::Lt, Op::Le})
    add(table, info(op).name, Yields::Bool, [op](At a) { return call(op, a.x(), a.y()); });
  add(table, "gt", Yields::Bool, [](At a) { return less(a.y(), a.x()); });
  add(table, "ge", Yields::Bool, [](At a) { return at_most(a.y(), a.x()); });
  add(table, "isnan", Yields::Bool, [](At a) { return is_nan(a.x()); });
  add(table, "isinf", Yields::Bool, [](At a) { return equal(call(Op::Abs, a.x()), infinity); });
  add(table, "signbit", Yields::Bool, [](At a) { return call(Op::SignBit, a.x()); });
  add(table, "logical_not", Yields::Bool, [](At a) { return call(Op::Not, a.x()); });
  add(table, "logical_and", Yields::Bool, [](At a) { return call(Op::And, a.x(), a.y()); });
  add(table, "logical_or", Yields::Bool, [](At a) { return call(Op::Or, a.x(), a.y()); });
  add(table, "logical_xor", Yields::Bool,
      [](At a) { return call(Op::Ne, call(Op::Not, a.x()), call(Op::Not, a.y())); });
  const auto is_boolean = [](At a) { return a.args.promoted({"self", "other"}) == DType::Bool; };
  add(table, "bitwise_not", Yields::Promoted, [=](At a) { return is_boolean(a) ? call(Op::Not, a.x()) : -1 - a.x(); });
  add(table, "bitwise_and", Yields::Promoted, [](At a) { return call(Op::BitAnd, a.x(), a.y()); });
  add(table, "bitwise_or", Yields::Promoted,
      [=](At a) { return call(is_boolean(a) ? Op::Or : Op::BitOr, a.x(), a.y()); });
  add(table, "bitwise_xor", Yields::Promoted, [](At a) { return call(Op::BitXor, a.x(), a.y()); });
  add(table, "bitwise_left_shift __lshift__ __ilshift__", Yields::Promoted,
      [](At a) { return a.x() * call(Op::Exp2, a.y()); });
  add(table, "bitwise_right_shift __rshift__ __irshift__", Yields::Promoted,
      [](At a) { return call(Op::Floor, a.x() / call(Op::Exp2, a.y())); });
  add(table, "where", Yields::Promoted, [](At a) { return select(a("condition"), a.x(), a.y()); });
  add(table, "masked_fill", Yields::Self, [](At a) { return select(a("mask"), a("value"), a.x()); });
}

void add_activations(Table& table) {
  add(table, "relu", Yields::Self, [](At a) { return call(Op::Max, a.x(), 0); });
  add(table, "threshold", Yields::Self,
      [](At a) { return select(at_most(a.x(), a.rounded("threshold")), a("value"), a.x()); });
  add(table, "leaky_relu", Yields::Self,
      [](At a) { return select(less(0, a.x()), a.x(), a.x() * a("negative_slope")); });
  add(table, "hardtanh", Yields::Self, [](At a) { return clamp(a.x(), a("min_val"), a("max_val")); });
  add(table, "hardsigmoid", Yields::Self, [](At a) { return clamp(a.x() + 3, 0, 6) / 6; });
  add(table, "hardswish", Yields::Self, [](At a) { return a.x() * clamp(a.x() + 3, 0, 6) / 6; });
  add(table, "silu", Yields::Self, [](At a) { return a.x() * sigmoid(a.x()); });
  add(table, "mish", Yields::Self, [](At a) { return a.x() * call(Op::Tanh, softplus(a.x())); });
  add(table, "elu", Yields::Self, [](At a) {
    return select(less(0, a.x()), a.x(), a("alpha") * call(Op::Expm1, a.x() * a("input_scale"))) * a("scale");
  });
  add(table, "softplus", Yields::Self, [](At a) {
    const Scalar scaled = a.x() * a("beta");
    return select(less(a("threshold"), scaled), a.x(), call(Op::Log1p, exp(scaled)) / a("beta"));
  });
  add(table, "gelu", Yields::Self, [](At a) {
    return a.x() * (a.args.word("approximate") == "tanh" ? 0.5 * (1 + gelu_tanh(a.x())) : normal_cdf(a.x()));
  });

  add(table, "threshold_backward", Yields::Promoted,
      [](At a) { return select(at_most(a.x(), a.rounded("threshold")), 0, a.gradient()); });
  add(table, "softshrink_backward hardshrink_backward", Yields::Self,
      [](At a) { return select(at_most(call(Op::Abs, a.x()), a.rounded("lambd")), 0, a.gradient()); });
  add(table, "sigmoid_backward", Yields::Promoted, [](At a) { return a.gradient() * a("output") * (1 - a("output")); });
  add(table, "tanh_backward", Yields::Promoted, [](At a) { return a.gradient() * (1 - a("output") * a("output")); });
  add(table, "silu_backward", Yields::Promoted,
      [](At a) { return a.gradient() * sigmoid(a.x()) * (1 + a.x() * (1 - sigmoid(a.x()))); });
  add(table, "native_dropout_backward", Yields::Promoted,
      [](At a) { return select(a("mask"), a.gradient() * a("scale"), 0); });
  add(table, "gelu_backward", Yields::Promoted, [](At a) {
    const Scalar x = a.x();
    if (a.args.word("approximate") != "tanh")
      return a.gradient() * (normal_cdf(x) + x * exp(-0.5 * (x * x)) * (gelu_slope / 2));
    const Scalar t = gelu_tanh(x);
    return a.gradient() * 0.5 * (1 + t + x * (1 - t * t) * (gelu_slope + 3 * gelu_slope * gelu_cubic * (x * x)));
  });
}

}  // namespace

void add_pointwise(Table& table) {
  add_functions(table);
  add_arithmetic(table);
  add_logic(table);
  add_activations(table);
}

}  // namespace solbound::aten
