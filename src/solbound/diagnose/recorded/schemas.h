#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "solbound/diagnose/recorded/operator_kind.h"
#include "solbound/ir/program.h"

namespace solbound::recorded {

struct Parameter {
  /// As the lowering knows it. Empty for an argument that changes nothing of the bound.
  std::string_view name;
  /// What stands in for a value that was not recorded; empty for None. Without it the value is needed.
  std::optional<std::string_view> stand_in;
  /// Present for a tensor that must be there.
  std::optional<int> least_rank;
  int greatest_rank = max_rank;
};

/// The names of an ATen operator's positional arguments.
struct Schema {
  /// A lowering, or a recipe that calls some.
  std::string_view target;
  std::vector<Parameter> parameters;
  /// How many of the lowering's outputs the real call writes.
  int results = 1;
  OperatorKind kind = OperatorKind::Other;
};

/// An operator's name, taken apart.
struct OperatorName {
  explicit OperatorName(std::string_view recorded);

  /// Without "aten::", "_foreach_" and the underscore of an in-place form. Empty outside ATen.
  std::string_view stem;
  bool is_in_place = false;
  bool is_for_each = false;
};

/// Null if the operator is not bounded as a whole. Overloads are told apart by their numbers of arguments.
const Schema* find_schema(const OperatorName& name, int arguments);

/// Views, allocations and queries, and operators that only pass their work on to others.
bool does_no_work(const OperatorName& name);

}  // namespace solbound::recorded
