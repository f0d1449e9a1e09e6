#pragma once

#include <optional>
#include <string>
#include <tuple>

#include "solbound/einsum/retype.h"

namespace solbound::bindings {

using TypeWord = std::optional<std::string>;
/// As `TypeChanges`, with the types by name.
using NamedChanges = std::tuple<TypeWord, TypeWord, std::optional<Int>, TypeWord, bool>;

inline TypeChanges type_changes(const NamedChanges& changes) {
  const auto type = [](const TypeWord& word) { return word ? find_dtype(*word) : std::nullopt; };
  const auto& [floats, weights, group, cache, sparse] = changes;
  return {type(floats), type(weights), group, type(cache), sparse};
}

}  // namespace solbound::bindings
