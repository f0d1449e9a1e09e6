#include "solbound/einsum/describe.h"

#include "solbound/ir/print.h"
#include "solbound/support/text.h"

namespace solbound {
namespace {

std::string iterations_text(const Printer& printer, const Set& iterations) {
  std::vector<std::string> pieces;
  for (const Set::Piece& piece : iterations.pieces()) {
    std::vector<std::string> limits;
    for (int axis = 0; axis < length(piece.system.box); ++axis) {
      const auto [low, high] = piece.system.box[axis];
      limits.push_back(low == high
                           ? text("{} = {}", printer.axis(axis), low)
                           : text("{}{} < {}", low == 0 ? "" : text("{} <= ", low), printer.axis(axis), high + 1));
    }
    pieces.push_back(joined(limits) +
                     (piece.system.guards.empty() ? "" : " where " + printer.conditions(piece.system.guards)));
  }
  return joined(pieces, "; ");
}

std::string work_text(const Einsum& einsum) {
  std::vector<std::string> parts;
  if (const Int macs = narrow(einsum.macs.value); macs > 0)
    parts.push_back(text("{} MACs in {}", macs, name(einsum.product_type)));
  if (const Int operations = einsum.vector_ops.value; operations > 0)
    parts.push_back(text("{} vector ops", operations));
  return parts.empty() ? "" : "  # " + joined(parts);
}

}  // namespace

std::string describe_graph(const Pass& pass) {
  const Program& program = *pass.lifted().program;
  const EinsumGraph& graph = pass.graph();
  Printer printer(program);
  std::string out;
  const auto traffic = [&](std::string_view verb, TensorId tensor, Region region) {
    const TensorType& type = program.type(tensor);
    out += text("{} {}: {}{}, {} elements, {} bytes\n", verb, printer.name(tensor), name(type.dtype),
                shape_text(type.shape()), narrow(size(region)), type.bytes(size(region)).value);
  };
  for (TensorId id = 0; id < length(program.tensors); ++id) {
    if (program.tensors[id].is_external() && graph.demand[id] != nullptr) traffic("read", id, graph.demand[id]);
  }
  for (const Einsum& einsum : graph.einsums) {
    const Nest* nest = einsum.form->nest();
    if (nest == nullptr) {
      out += printer.call(*program.statements[einsum.statement].call, einsum.tensors) + work_text(einsum) + "\n";
      continue;
    }
    printer.enter(nest->axes);
    out += printer.assignment(*nest, einsum.tensors) + work_text(einsum) + "\n";
    if (!nest->axes.empty()) out += "    over " + iterations_text(printer, *einsum.effect->iterations) + "\n";
  }
  for (const auto& [tensor, region] : graph.kept) traffic("write", tensor, region);
  return out;
}

}  // namespace solbound
