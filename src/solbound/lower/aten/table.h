#pragma once

#include <functional>
#include <map>
#include <string>

#include "solbound/lower/invocation.h"
#include "solbound/lower/operators.h"

namespace solbound {

struct Lowering {
  /// Returns the operator's outputs, their shapes inferred. One that is left out stays uninitialised.
  std::function<Views(const Invocation&)> lower;
  KernelKind kind = KernelKind::Plain;
};

/// By the name of an ATen operator, without its overload or the underscore of an in-place form. Null if there is none.
const Lowering* find_aten_lowering(std::string_view op);

namespace aten {

using Call = const Invocation&;

class Table {
 public:
  /// `names` are separated by spaces.
  void add(std::string_view names, const std::function<Views(Call)>& lower, KernelKind kind = KernelKind::Plain);
  /// For an operator with one output.
  void add_single(std::string_view names, const std::function<View(Call)>& lower, KernelKind kind = KernelKind::Plain);
  const Lowering* find(std::string_view op) const;

 private:
  std::map<std::string, Lowering, std::less<>> lowerings_;
};

void add_pointwise(Table& table);
void add_creation(Table& table);
void add_movement(Table& table);
void add_contractions(Table& table);
void add_windows(Table& table);
void add_reductions(Table& table);
void add_normalisations(Table& table);
void add_indexing(Table& table);
void add_sequence_layers(Table& table);
void add_complex(Table& table);

}  // namespace aten
}  // namespace solbound
