#pragma once

#include "solbound/diagnose/recorded/call.h"

namespace solbound::recorded {

/// The arguments of an engine's operator, by the names in its schema. Its operands are dense and all differ, and what
/// it changes in place is a new tensor here, which moves the same bytes. A wrong kind of argument is an InputError.
class EngineCall {
 public:
  explicit EngineCall(RecordedCall& recorded) : call(recorded), schema(*recorded.engine) {}

  RecordedCall& call;
  const EngineSchema& schema;

  /// Whether it is a tensor with elements.
  bool has(std::string_view name) const;
  /// Of a tensor with at least `least_rank` axes.
  const Shape& shape(std::string_view name, int least_rank = 1) const;
  DType dtype(std::string_view name) const;
  /// Truth values are 0 and 1. Nothing if it is not recorded.
  std::optional<double> number(std::string_view name) const;
  std::optional<Int> integer(std::string_view name) const;

  Argument input(std::string_view name, DType type, const Shape& extents) const;
  Argument input(std::string_view name, const Shape& extents) const;
  /// As a matrix that keeps its last axis.
  Shape rows(std::string_view name) const;

 private:
  const RecordedArgument* find(std::string_view name) const;
};

inline Argument type_word(DType dtype) { return {std::string(name(dtype))}; }

void apply_engine_attention(const EngineCall& engine);

}  // namespace solbound::recorded
