#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "solbound/einsum/pass.h"
#include "solbound/rewrite/algebra/shortcut_kind.h"

namespace solbound {

/// `contraction_order`, `moved_sum` or `folded_weights`.
std::string_view name(ShortcutKind kind);

/// Another way to the same results, up to rounding, that takes less arithmetic.
struct Shortcut {
  ShortcutKind kind;
  /// What to change, in a sentence.
  std::string change;
  /// Those of the original program that it replaces or alters, in order.
  std::vector<int> kernels;
  /// How many equal places it is applied at.
  int places = 1;
  /// How it was checked, in a sentence.
  std::string check;
  /// The whole program with the change, its sizes bound. Weights that are made ahead are new `weight` tensors.
  Program program;
  /// Of that program, what the results need.
  Macs macs;
  VectorOps vector_ops;
  /// The same with the new weights made from the old, in constant kernels, so that it runs on the original values.
  Program derivation;
};

/// The algebraic rewrites that lower the arithmetic of a pass and that execution has confirmed. Each is applied
/// by itself.
std::vector<Shortcut> find_shortcuts(const Pass& pass);

/// A program with all of them at once, unchecked; nothing if it has none. `lifted` is of that program.
std::optional<Program> with_shortcuts(const Program& program, const Lifted& lifted, Folding folding,
                                      KnownSavings& savings);

}  // namespace solbound
