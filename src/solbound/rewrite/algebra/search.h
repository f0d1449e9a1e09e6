#pragma once

#include <cstdint>
#include <set>
#include <vector>

#include "solbound/einsum/pass.h"
#include "solbound/rewrite/algebra/order.h"
#include "solbound/rewrite/algebra/shortcut_kind.h"

namespace solbound {

/// A cheaper way to make one tensor, which needs none of some others.
struct Detour {
  ShortcutKind kind;
  TensorId result;
  std::set<TensorId> skipped;
  /// As those of `Replacement`. Equal layers share the nests of the statements.
  std::vector<MadeTensor> made;
  std::vector<Statement> statements;
  std::vector<TensorId> first_pair;
  bool merges_weights = false;
  /// Operations in each run.
  double saving = 0;
  /// Equal for the same detour in equal layers.
  std::size_t pattern = 0;
  /// The elements that execution compared.
  int samples = 0;
};

/// Whether each detour is run beside what it replaces. A floor needs no check: a wrong detour could only lower it.
enum class Checking : std::uint8_t { Run, Skip };

/// Detours that can all be taken at once. Whatever reads a tensor that one skips is replaced too.
/// `lifted` is of the same program.
std::vector<Detour> find_detours(const Lifted& lifted, const Program& program, Checking checking, Folding folding,
                                 KnownSavings& savings);

}  // namespace solbound
