#pragma once

// The words and symbols that the parser and the printer share. Each table is in the order of its enumeration.
#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

#include "solbound/ir/op.h"

namespace solbound::syntax {

inline constexpr std::array<std::string_view, 5> roles{"input", "weight", "state", "temp", "output"};
inline constexpr std::array<std::string_view, 4> kernel_kinds{"kernel", "convolution", "recurrent", "constant"};
inline constexpr std::array<std::string_view, 3> phases{"forward", "backward", "optimizer"};
inline constexpr std::array<std::string_view, 5> axis_kinds{"loop", "parallel", "reduce", "contract", "scan"};
inline constexpr std::array<std::string_view, 5> combines{"=", "+=", "*=", "max=", "min="};
/// Words that cannot name a size, a tensor or an axis.
inline constexpr std::array<std::string_view, 14> reserved{
    "for", "where", "and", "or", "inf", "nan", "index", "max", "min", "loop", "parallel", "reduce", "contract", "scan"};

struct Infix {
  std::string_view symbol;
  Op op;
  int precedence;
  bool swapped = false;
};

inline constexpr std::array<Infix, 13> infixes{{
    {"or", Op::Or, 1},
    {"and", Op::And, 2},
    {"==", Op::Eq, 3},
    {"!=", Op::Ne, 3},
    {"<", Op::Lt, 3},
    {"<=", Op::Le, 3},
    {">", Op::Lt, 3, true},
    {">=", Op::Le, 3, true},
    {"+", Op::Add, 4},
    {"-", Op::Sub, 4},
    {"*", Op::Mul, 5},
    {"/", Op::Div, 5},
    {"%", Op::Mod, 5},
}};

template <class Enum, std::size_t N>
std::optional<Enum> find(const std::array<std::string_view, N>& words, std::string_view word) {
  const auto* found = std::ranges::find(words, word);
  return found == words.end() ? std::nullopt : std::optional(static_cast<Enum>(found - words.begin()));
}

template <class Enum, std::size_t N>
std::string_view spell(const std::array<std::string_view, N>& words, Enum value) {
  return words[static_cast<std::size_t>(value)];
}

inline bool is_reserved(std::string_view word) { return std::ranges::find(reserved, word) != reserved.end(); }

}  // namespace solbound::syntax
