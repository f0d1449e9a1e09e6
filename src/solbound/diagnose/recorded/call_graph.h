#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "solbound/lower/lower.h"

namespace solbound::recorded {

using Layout = OpGraph::Layout;
/// Its slot is a storage.
using Operand = OpGraph::Operand;
using Argument = OpGraph::Argument;
using Arguments = std::map<std::string, Argument, std::less<>>;
using Outputs = std::vector<std::optional<Operand>>;

/// The op graph of one call. A trace has neither the identity of operands nor any outputs, so both are inferred.
class CallGraph {
 public:
  enum class Sharing : std::uint8_t {
    Any,      ///< It is an earlier operand, if one has its type and its extents in some order
    Offered,  ///< It is a new tensor, and later operands may be it
    Never,
  };

  Operand add_input(const Layout& recorded, Sharing sharing, std::string_view name = "operand");
  Layout layout(const Operand& operand) const { return graph_.layouts[operand.layout]; }
  /// The first `count` entries along an axis.
  Operand narrowed(const Operand& operand, int axis, Int count);

  /// Of a dense operand.
  Operand reshaped(const Operand& operand, const Shape& shape);

  /// The first output has the type `dtype`, if that is given.
  Outputs apply(std::string_view op, Arguments arguments, std::optional<DType> dtype = {});
  /// For an operator with one output.
  Operand value(std::string_view op, Arguments arguments);
  /// The first output replaces the argument `self`.
  void update(std::string_view op, Arguments arguments);
  void keep(const Operand& result) { graph_.results.push_back({result.slot, result.layout}); }

  bool shares_operands() const { return shares_operands_; }
  Program finish(std::string name);

 private:
  int add_layout(Layout layout);
  Operand add_storage(DType dtype, const Shape& shape);
  /// Adds a node with no outputs yet.
  void add_node(std::string_view op, Arguments arguments);
  /// The operand as the last node has it.
  Operand in_slot(const Operand& operand);

  OpGraph graph_;
  /// By node.
  Fragments fragments_;
  /// By type and sorted extents.
  std::map<std::pair<DType, Shape>, Operand> offered_;
  bool shares_operands_ = false;
};

}  // namespace solbound::recorded
