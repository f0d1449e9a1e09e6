// An operator with a complex operand or result is named complex.NAME, and such a tensor has a last axis of extent 2.
#include <cmath>

#include "solbound/lower/aten/table.h"

namespace solbound::aten {
namespace {

struct Complex {
  Scalar real;
  Scalar imaginary;
};

View component(const View& pairs, Int which) { return pairs.selected(pairs.rank() - 1, which); }

/// The arguments of a pointwise operator at one point.
class ComplexPoint {
 public:
  ComplexPoint(Call call, const Indices& point) : call_(call), point_(point) {}

  Complex operator()(std::string_view name) const {
    if (!call_.is_complex(name)) return {call_.value(name, point_), 0};
    const View pairs = call_.tensor(name);
    return {component(pairs, 0).broadcast(point_), component(pairs, 1).broadcast(point_)};
  }
  double alpha() const { return call_.number("alpha", 1); }

 private:
  Call call_;
  const Indices& point_;
};

using ComplexAt = const ComplexPoint&;

/// The shape and the real type of a pointwise result.
View result_like(Call call) {
  Views operands;
  DType dtype = DType::Bool;
  for (const auto& [name, value] : call.signature().arguments) {
    if (!call.is_tensor(name)) continue;
    operands.push_back(call.is_complex(name) ? component(call.tensor(name), 0) : call.tensor(name));
    dtype = promote(dtype, operands.back().dtype);
  }
  return {.dtype = floating(dtype), .shape = broadcast_shapes(operands)};
}

void add(Table& table, std::string_view names, const std::function<Complex(ComplexAt)>& formula) {
  table.add_single(names, [=](Call call) {
    const View like = result_like(call);
    View pairs = call.out.declare(join(like.shape, {2}), like.dtype);
    call.out.assign(component(pairs, 0), [&](const Indices& p) { return formula(ComplexPoint(call, p)).real; });
    call.out.assign(component(pairs, 1), [&](const Indices& p) { return formula(ComplexPoint(call, p)).imaginary; });
    return pairs;
  });
}

void add_real(Table& table, std::string_view names, const std::function<Scalar(const Complex&)>& formula) {
  table.add_single(names, [=](Call call) {
    const View like = result_like(call);
    return call.out.define(like.shape, like.dtype,
                           [&](const Indices& p) { return formula(ComplexPoint(call, p)("self")); });
  });
}

Complex times(const Complex& a, const Complex& b) {
  return {a.real * b.real - a.imaginary * b.imaginary, a.real * b.imaginary + a.imaginary * b.real};
}
Scalar squared_length(const Complex& a) { return a.real * a.real + a.imaginary * a.imaginary; }
Complex polar(const Scalar& length, const Scalar& angle) {
  return {length * call(Op::Cos, angle), length * call(Op::Sin, angle)};
}

AxisList transformed_axes(Call call) {
  AxisList axes;
  for (const Int axis : call.integers("dim")) axes.push_back(call.tensor("self").axis(axis));
  if (axes.empty()) throw Unsupported("no axes");
  return axes;
}

/// PyTorch's normalisations are none, by the root of the size, and by the size.
double scale_of(Call call, const Shape& signal) {
  return std::pow(static_cast<double>(reduced_count(signal, transformed_axes(call))),
                  -0.5 * call.number("normalization"));
}

View from_real(Call call) {
  const View signal = call.tensor("self");
  const AxisList axes = transformed_axes(call);
  const View pairs = call.out.declare(join(signal.shape, {2}), signal.dtype);
  call.out.assign(component(pairs, 0), signal);
  const View spectrum = fourier(call.out, pairs, axes, false, scale_of(call, signal.shape));
  return call.flag("onesided") ? spectrum.sliced(axes.back(), 0, (signal.extent(axes.back()) / 2) + 1) : spectrum;
}

View to_real(Call call) {
  const AxisList axes = transformed_axes(call);
  const View half = fourier(call.out, call.tensor("self"), part(axes, 0, length(axes) - 1), true, 1);
  const View full = complete_spectrum(call.out, half, axes.back(), call.integer("last_dim_size"));
  return component(fourier(call.out, full, {axes.back()}, true, scale_of(call, full.shape)), 0);
}

}  // namespace

void add_complex(Table& table) {
  add(table, "complex.complex", [](ComplexAt a) { return Complex{a("real").real, a("imag").real}; });
  add(table, "complex.polar", [](ComplexAt a) { return polar(a("abs").real, a("angle").real); });
  add(table, "complex.exp", [](ComplexAt a) { return polar(call(Op::Exp, a("self").real), a("self").imaginary); });
  add(table, "complex.clone complex._to_copy", [](ComplexAt a) { return a("self"); });
  add(table, "complex.copy", [](ComplexAt a) { return a("src"); });
  add(table, "complex.conj_physical complex._conj_physical",
      [](ComplexAt a) { return Complex{a("self").real, -a("self").imaginary}; });
  add(table, "complex.add", [](ComplexAt a) {
    return Complex{a("self").real + a("other").real * a.alpha(),
                   a("self").imaginary + a("other").imaginary * a.alpha()};
  });
  add(table, "complex.sub", [](ComplexAt a) {
    return Complex{a("self").real - a("other").real * a.alpha(),
                   a("self").imaginary - a("other").imaginary * a.alpha()};
  });
  add(table, "complex.mul", [](ComplexAt a) { return times(a("self"), a("other")); });
  add(table, "complex.div", [](ComplexAt a) {
    const Complex product = times(a("self"), {a("other").real, -a("other").imaginary});
    return Complex{product.real / squared_length(a("other")), product.imaginary / squared_length(a("other"))};
  });
  add_real(table, "complex.abs", [](const Complex& a) { return call(Op::Sqrt, squared_length(a)); });
  add_real(table, "complex.angle", [](const Complex& a) { return call(Op::Atan2, a.imaginary, a.real); });
  table.add_single("complex._fft_c2c", [](Call call) {
    const View signal = call.tensor("self");
    return fourier(call.out, signal, transformed_axes(call), !call.flag("forward"), scale_of(call, signal.shape));
  });
  table.add_single("complex._fft_r2c", from_real);
  table.add_single("complex._fft_c2r", to_real);
}

}  // namespace solbound::aten
