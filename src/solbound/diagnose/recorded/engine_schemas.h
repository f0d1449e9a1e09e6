#pragma once

#include <string_view>
#include <vector>

#include "solbound/diagnose/recorded/operator_kind.h"

namespace solbound::recorded {

/// How an operator of a serving engine or a kernel library is bounded.
struct EngineSchema {
  /// The name of a function in engine_recipes.cpp or engine_attention.cpp.
  std::string_view recipe;
  /// What each positional argument is to the recipe.
  std::vector<std::string_view> parameters;
  /// Words that hold for every call, such as the activation.
  std::vector<std::string_view> options;
  OperatorKind kind = OperatorKind::Other;

  bool has_option(std::string_view option) const;
};

/// Null for any other operator.
const EngineSchema* find_engine_schema(std::string_view name);

}  // namespace solbound::recorded
