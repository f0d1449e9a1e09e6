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

/// One framework's names for the operators.
class Table {
 public:
  /// `names` are separated by spaces.
  void add(std::string_view names, const std::function<Views(const Invocation&)>& lower,
           KernelKind kind = KernelKind::Plain);
  /// For an operator with one output.
  void add_single(std::string_view names, const std::function<View(const Invocation&)>& lower,
                  KernelKind kind = KernelKind::Plain);
  const Lowering* find(std::string_view op) const;

 private:
  std::map<std::string, Lowering, std::less<>> lowerings_;
};

// Each is in the folder of its name.
Table aten_table();
Table lax_table();
Table onnx_table();
Table engine_table();

/// By "lax.NAME" for a JAX primitive, "onnx.NAME" for an ONNX operator, "engine.NAME" for a fused operator of a serving
/// engine, and else by the name of an ATen operator without its overload or the underscore of an in-place form.
/// "definition" brings its own loops. Null if there is none.
const Lowering* find_lowering(std::string_view op);

}  // namespace solbound
