#include "solbound/diagnose/recorded/engine_call.h"

#include <algorithm>

#include "solbound/lower/invocation.h"
#include "solbound/support/text.h"

namespace solbound::recorded {

std::optional<DType> type_of_cache(const EngineSchema& schema, const std::vector<RecordedArgument>& recorded) {
  const auto position = std::ranges::find(schema.parameters, "cache") - schema.parameters.begin();
  const std::optional<DType> dtype =
      position < length(recorded) ? recorded_type(recorded[position].type) : std::nullopt;
  return dtype ? std::optional(cache_type(*dtype)) : std::nullopt;
}

const RecordedArgument* EngineCall::find(std::string_view name) const {
  const auto position = std::ranges::find(schema.parameters, name) - schema.parameters.begin();
  return position < std::min(length(schema.parameters), length(call.recorded)) ? &call.recorded[position] : nullptr;
}

bool EngineCall::has(std::string_view name) const {
  const RecordedArgument* given = find(name);
  if (given == nullptr || given->shapes.size() != 1 || !recorded_type(given->type)) return false;
  check_extents(given->shapes[0]);
  return volume(given->shapes[0]) > 0;
}

const Shape& EngineCall::shape(std::string_view name, int least_rank) const {
  if (!has(name) || length(find(name)->shapes[0]) < least_rank)
    fail("its arguments are not those of the known version of the operator, where '{}' is a tensor", name);
  return find(name)->shapes[0];
}

DType EngineCall::dtype(std::string_view name) const {
  shape(name, 0);
  return recorded_type(find(name)->type).value_or(DType::U8);
}

std::optional<double> EngineCall::number(std::string_view name) const {
  const RecordedArgument* given = find(name);
  if (given == nullptr || given->value.empty() || given->value[0] == '[') return {};
  const Argument value = parse_value(given->value);
  if (const auto* truth = std::get_if<bool>(&value.value)) return *truth ? 1 : 0;
  const auto* whole = std::get_if<Int>(&value.value);
  return whole != nullptr ? static_cast<double>(*whole) : std::get<double>(value.value);
}

std::optional<Int> EngineCall::integer(std::string_view name) const {
  const std::optional<double> value = number(name);
  return value ? std::optional(bounded_integer(*value, name)) : std::nullopt;
}

Argument EngineCall::input(std::string_view name, DType type, const Shape& extents) const {
  check_extents(extents);
  return {call.graph.add_input({type, extents, dense_strides(extents)}, CallGraph::Sharing::Never, name)};
}

Argument EngineCall::input(std::string_view name, const Shape& extents) const {
  if (volume(extents) > volume(shape(name, 0))) fail("'{}' is too small for its other operands", name);
  return input(name, dtype(name), extents);
}

Shape EngineCall::rows(std::string_view name) const {
  return {volume(shape(name)) / shape(name).back(), shape(name).back()};
}

}  // namespace solbound::recorded
