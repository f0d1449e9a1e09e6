#include <set>

#include "solbound/ir/print.h"
#include "solbound/report/export/export.h"
#include "solbound/support/text.h"

namespace solbound {
namespace {

constexpr std::size_t line_limit = 100;

/// A label's text. Graphviz acts on backslashes and on HTML entities in it.
std::string label(const std::vector<std::string>& lines) {
  std::vector<std::string> escaped;
  for (const std::string& line : lines) {
    if (line.empty()) continue;
    std::string& out = escaped.emplace_back();
    for (std::size_t at = 0; at < line.size(); ++at) {
      const char letter = line[at];
      if (at >= line_limit && (letter & 0xC0) != 0x80) {
        out += "...";
        break;
      }
      if (letter == '"' || letter == '\\') out += '\\';
      out += static_cast<unsigned char>(letter) < ' ' ? ' ' : letter;
      if (letter == '&') out += "amp;";
    }
  }
  return "label=\"" + joined(escaped, "\\n") + "\"";
}

class Drawing {
 public:
  explicit Drawing(const Pass& pass) : program_(*pass.lifted().program), graph_(pass.graph()), printer_(program_) {
    for (const Kept& kept : graph_.kept) results_.insert(kept.tensor);
  }

  std::string run() {
    for (int k = 0; k < length(graph_.einsums); ++k) draw_einsum(k);
    for (const TensorId result : results_) draw_tensor(result);
    // What a tensor takes over from another, with no einsum between them.
    while (!unlinked_.empty()) {
      const TensorId tensor = unlinked_.extract(unlinked_.begin()).value();
      const bool is_copy = graph_.original[tensor] != tensor;
      const TensorId from = is_copy ? tensor : program_.tensors[tensor].updates;
      if (from == none) continue;
      draw_tensor(graph_.original[from]);
      out_ += text("  t{} -> t{} [style=dashed, label=\"{}\"];\n", graph_.original[from], tensor,
                   is_copy ? " equal" : " updated");
    }
    return "digraph einsums {\n  node [fontname=Helvetica, fontsize=10, style=filled, fillcolor=white];\n"
           "  edge [fontname=Helvetica, fontsize=9];\n" +
           out_ + "}\n";
  }

 private:
  void draw_tensor(TensorId id) {
    if (!drawn_.insert(id).second) return;
    unlinked_.insert(id);
    const Tensor& tensor = program_.tensors[id];
    std::string_view colour = tensor.role == Role::Weight ? "gray88" : "white";
    if (tensor.role == Role::Input || tensor.role == Role::State) colour = "palegreen";
    if (results_.contains(id)) colour = "khaki";
    const std::string type = text("{}{}", name(tensor.type->dtype), shape_text(tensor.type->shape()));
    out_ += text("  t{} [{}, fillcolor={}];\n", id, label({printer_.name(id), type}), colour);
  }

  void draw_einsum(int number) {
    const Einsum& einsum = graph_.einsums[number];
    const Statement& statement = program_.statements[einsum.statement];
    const Kernel& kernel = program_.kernels[statement.kernel];
    const Nest* nest = einsum.form->nest();
    if (nest != nullptr) printer_.enter(nest->axes);
    const std::string module = kernel.site && !kernel.site->module.empty() ? " in " + kernel.site->module : "";
    const std::vector<std::string> lines{
        kernel.name + module,
        nest != nullptr ? printer_.assignment(*nest, einsum.tensors) : printer_.call(*statement.call, einsum.tensors),
        einsum.macs.value > 0 ? text("{} MACs in {}", einsum.macs.value, name(einsum.product_type)) : "",
        einsum.vector_ops.value > 0 ? text("{} vector ops", einsum.vector_ops.value) : ""};
    out_ +=
        text("  e{} [shape=box, {}{}];\n", number, label(lines), einsum.macs.value > 0 ? ", fillcolor=lightblue" : "");
    for (const int slot : einsum.form->operands()) {
      const TensorId tensor = einsum.tensors[slot];
      draw_tensor(tensor);
      out_ += text("  t{} -> e{} [label=\" {} B\"];\n", tensor, number,
                   program_.type(tensor).bytes(size(einsum.effect->reads[slot])).value);
    }
    for (int slot = 0; slot < statement.outputs(); ++slot) {
      draw_tensor(einsum.tensors[slot]);
      out_ += text("  e{} -> t{};\n", number, einsum.tensors[slot]);
    }
  }

  const Program& program_;
  const EinsumGraph& graph_;
  Printer printer_;
  std::set<TensorId> results_;
  std::set<TensorId> drawn_;
  std::set<TensorId> unlinked_;
  std::string out_;
};

}  // namespace

std::string graphviz_dot(const Pass& pass) { return Drawing(pass).run(); }

}  // namespace solbound
