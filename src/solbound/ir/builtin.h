#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "solbound/support/integer.h"

namespace solbound {

enum class Builtin : std::uint8_t { Opaque, Random, Empty, Argsort, Nonzero, Fft, Cholesky, Solve };

/// An operation that runs as a whole. Its tensors are the outputs, then the inputs.
struct Call {
  Builtin builtin;
  int outputs = 1;
  /// An opaque operator's name, a random draw's distribution, or `triangular_label`.
  std::string label;

  bool operator==(const Call&) const = default;
};

/// Of a `solve` whose matrix needs no factorisation. Only estimates use it.
inline constexpr const char* triangular_label = "triangular";

std::string_view name(Builtin builtin);
std::optional<Builtin> find_builtin(std::string_view name);
std::vector<std::string> builtin_names();

/// How many leading axes all of a call's tensors share, along which it works on each row apart.
int batch_rank(Builtin builtin, const std::vector<Shape>& shapes);
/// Arithmetic for one row. Never above what any algorithm does: each input element takes part in one operation.
Int operations_per_row(const Call& call, const std::vector<Shape>& shapes);
/// What the shapes must be, if these do not fit.
std::optional<std::string_view> shape_fault(const Call& call, const std::vector<Shape>& shapes);

}  // namespace solbound
