#include "solbound/ir/op.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <type_traits>

namespace solbound {
namespace {

constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

double inverse_erf(double y) {
  if (!(std::abs(y) < 1)) return std::abs(y) == 1 ? y * infinity : not_a_number;
  // erf is concave on the positive side, so Newton's steps from zero rise to the root without passing it.
  double x = 0;
  for (int step = 0; step < 60; ++step) {
    const double error = std::abs(y) < 0.5 ? std::abs(y) - std::erf(x) : std::erfc(x) - (1 - std::abs(y));
    const double change = error * std::exp(x * x) / (2 * std::numbers::inv_sqrtpi);
    x += change;
    if (change <= 1e-16 * x) break;
  }
  return std::copysign(x, y);
}

double digamma(double x) {
  if (x == 0) return std::copysign(infinity, -x);
  if (x < 0)
    return x == std::floor(x) ? not_a_number : digamma(1 - x) - (std::numbers::pi / std::tan(std::numbers::pi * x));
  if (x < 12) return digamma(x + 1) - (1 / x);
  const double z = 1 / (x * x);
  return std::log(x) - (0.5 / x) - (z * ((1.0 / 12) - (z * ((1.0 / 120) - (z * ((1.0 / 252) - (z / 240)))))));
}

double floored_remainder(double a, double b) {
  const double remainder = std::fmod(a, b);
  return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

std::int64_t whole(double value) { return std::abs(value) < 0x1p63 ? static_cast<std::int64_t>(value) : 0; }

template <class Function>
constexpr OpInfo define(Op op, std::string_view name, Function /*stateless*/) {
  constexpr bool unary = std::is_invocable_v<Function, double>;
  constexpr bool binary = std::is_invocable_v<Function, double, double>;
  const auto apply = [](const Operands& operands, double* result, std::size_t count) {
    const auto [a, b, c] = operands;
    for (std::size_t k = 0; k < count; ++k) {
      if constexpr (unary) {
        result[k] = static_cast<double>(Function{}(a[k]));
      } else if constexpr (binary) {
        result[k] = static_cast<double>(Function{}(a[k], b[k]));
      } else {
        result[k] = Function{}(a[k], b[k], c[k]);
      }
    }
  };
  return {op, name, 3 - int{binary} - (2 * int{unary}), apply};
}

constexpr std::array operations{
    define(Op::Neg, "neg", [](double a) { return -a; }),
    define(Op::Not, "not", [](double a) { return a == 0; }),
    define(Op::Abs, "abs", [](double a) { return std::abs(a); }),
    define(Op::Sign, "sign", [](double a) { return int{a > 0} - int{a < 0}; }),
    define(Op::SignBit, "signbit", [](double a) { return std::signbit(a); }),
    define(Op::Floor, "floor", [](double a) { return std::floor(a); }),
    define(Op::Ceil, "ceil", [](double a) { return std::ceil(a); }),
    define(Op::Round, "round", [](double a) { return std::nearbyint(a); }),
    define(Op::Trunc, "trunc", [](double a) { return std::trunc(a); }),
    define(Op::Sqrt, "sqrt", [](double a) { return std::sqrt(a); }),
    define(Op::Rsqrt, "rsqrt", [](double a) { return 1 / std::sqrt(a); }),
    define(Op::Exp, "exp", [](double a) { return std::exp(a); }),
    define(Op::Exp2, "exp2", [](double a) { return std::exp2(a); }),
    define(Op::Expm1, "expm1", [](double a) { return std::expm1(a); }),
    define(Op::Log, "log", [](double a) { return std::log(a); }),
    define(Op::Log2, "log2", [](double a) { return std::log2(a); }),
    define(Op::Log10, "log10", [](double a) { return std::log10(a); }),
    define(Op::Log1p, "log1p", [](double a) { return std::log1p(a); }),
    define(Op::Sin, "sin", [](double a) { return std::sin(a); }),
    define(Op::Cos, "cos", [](double a) { return std::cos(a); }),
    define(Op::Tan, "tan", [](double a) { return std::tan(a); }),
    define(Op::Asin, "asin", [](double a) { return std::asin(a); }),
    define(Op::Acos, "acos", [](double a) { return std::acos(a); }),
    define(Op::Atan, "atan", [](double a) { return std::atan(a); }),
    define(Op::Sinh, "sinh", [](double a) { return std::sinh(a); }),
    define(Op::Cosh, "cosh", [](double a) { return std::cosh(a); }),
    define(Op::Tanh, "tanh", [](double a) { return std::tanh(a); }),
    define(Op::Asinh, "asinh", [](double a) { return std::asinh(a); }),
    define(Op::Acosh, "acosh", [](double a) { return std::acosh(a); }),
    define(Op::Atanh, "atanh", [](double a) { return std::atanh(a); }),
    define(Op::Sigmoid, "sigmoid", [](double a) { return 1 / (1 + std::exp(-a)); }),
    define(Op::Erf, "erf", [](double a) { return std::erf(a); }),
    define(Op::Erfc, "erfc", [](double a) { return std::erfc(a); }),
    define(Op::Erfinv, "erfinv", [](double a) { return inverse_erf(a); }),
    define(Op::Lgamma, "lgamma", [](double a) { return std::lgamma(a); }),
    define(Op::Digamma, "digamma", [](double a) { return digamma(a); }),
    define(Op::Add, "add", [](double a, double b) { return a + b; }),
    define(Op::Sub, "sub", [](double a, double b) { return a - b; }),
    define(Op::Mul, "mul", [](double a, double b) { return a * b; }),
    define(Op::Div, "div", [](double a, double b) { return a / b; }),
    define(Op::Mod, "mod", [](double a, double b) { return floored_remainder(a, b); }),
    define(Op::Fmod, "fmod", [](double a, double b) { return std::fmod(a, b); }),
    define(Op::Pow, "pow", [](double a, double b) { return std::pow(a, b); }),
    define(Op::Atan2, "atan2", [](double a, double b) { return std::atan2(a, b); }),
    define(Op::CopySign, "copysign", [](double a, double b) { return std::copysign(a, b); }),
    define(Op::Min, "min", [](double a, double b) { return a < b || std::isnan(a) ? a : b; }),
    define(Op::Max, "max", [](double a, double b) { return a > b || std::isnan(a) ? a : b; }),
    define(Op::Eq, "eq", [](double a, double b) { return a == b; }),
    define(Op::Ne, "ne", [](double a, double b) { return a != b; }),
    define(Op::Lt, "lt", [](double a, double b) { return a < b; }),
    define(Op::Le, "le", [](double a, double b) { return a <= b; }),
    define(Op::And, "and", [](double a, double b) { return a != 0 && b != 0; }),
    define(Op::Or, "or", [](double a, double b) { return a != 0 || b != 0; }),
    define(Op::BitAnd, "bitand", [](double a, double b) { return whole(a) & whole(b); }),
    define(Op::BitOr, "bitor", [](double a, double b) { return whole(a) | whole(b); }),
    define(Op::BitXor, "bitxor", [](double a, double b) { return whole(a) ^ whole(b); }),
    define(Op::Select, "select", [](double a, double b, double c) { return a != 0 ? b : c; }),
};

constexpr std::size_t position(Op op) { return static_cast<std::size_t>(op) - static_cast<std::size_t>(Op::Neg); }

static_assert(std::ranges::is_sorted(operations, {}, &OpInfo::op) && operations.size() == position(Op::Select) + 1);

}  // namespace

const OpInfo& info(Op op) { return operations[position(op)]; }

std::optional<Op> find_op(std::string_view name) {
  const auto* found = std::ranges::find(operations, name, &OpInfo::name);
  return found == operations.end() ? std::nullopt : std::optional(found->op);
}

std::vector<std::string> op_names() {
  std::vector<std::string> names;
  names.reserve(operations.size());
  for (const OpInfo& operation : operations) names.emplace_back(operation.name);
  return names;
}

double apply(Op op, double a, double b, double c) {
  double result = 0;
  info(op).apply({&a, &b, &c}, &result, 1);
  return result;
}

bool is_commutative(Op op) {
  return op == Op::Add || op == Op::Mul || (op >= Op::Min && op <= Op::Ne) || (op >= Op::And && op <= Op::BitXor);
}

}  // namespace solbound
