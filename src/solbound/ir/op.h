#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace solbound {

inline constexpr double infinity = std::numeric_limits<double>::infinity();

// clang-format off
enum class Op : std::uint8_t {
  Constant, IndexValue, Load,
  Neg, Not, Abs, Sign, SignBit, Floor, Ceil, Round, Trunc, Sqrt, Rsqrt, Exp, Exp2, Expm1, Log, Log2, Log10, Log1p,
  Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh, Sigmoid, Erf, Erfc, Erfinv, Lgamma, Digamma,
  Add, Sub, Mul, Div, Mod, Fmod, Pow, Atan2, CopySign, Min, Max, Eq, Ne, Lt, Le, And, Or, BitAnd, BitOr, BitXor,
  Select,
};
// clang-format on

using Operands = std::array<const double*, 3>;

/// The one definition of a scalar operation. Arithmetic is on reals; truth is 1 and 0.
struct OpInfo {
  Op op;
  std::string_view name;
  int arity;
  void (*apply)(const Operands& operands, double* result, std::size_t count);
};

/// For operations, which excludes constants, index values and loads.
const OpInfo& info(Op op);
std::optional<Op> find_op(std::string_view name);
std::vector<std::string> op_names();
double apply(Op op, double a, double b = 0, double c = 0);
inline bool is_operation(Op op) { return op > Op::Load; }
bool is_commutative(Op op);

}  // namespace solbound
