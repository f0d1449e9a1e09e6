#include "solbound/rewrite/algebra/wording.h"

#include <algorithm>

#include "solbound/support/text.h"

namespace solbound {
namespace {

/// "a, b and c", without repeats.
std::string in_words(const std::vector<std::string>& items) {
  std::vector<std::string> distinct;
  for (const std::string& item : items) {
    if (std::ranges::count(distinct, item) == 0) distinct.push_back(item);
  }
  if (distinct.size() < 2) return joined(distinct);
  return text("{} and {}", joined(part(distinct, 0, length(distinct) - 1)), distinct.back());
}

class Namer {
 public:
  Namer(const Program& program, const WritingKernels& writers) : program_(program), writers_(writers) {}

  /// The kernel that writes a tensor, with its module or else its line.
  std::string writer(TensorId tensor) const {
    const Kernel& kernel = program_.kernels[writers_[tensor].back()];
    const Site site = kernel.site ? *kernel.site : Site{};
    if (!site.module.empty()) return text("`{}` in {}", kernel.name, site.module);
    const std::size_t colon = site.source.rfind(':');
    if (colon == std::string::npos) return text("`{}`", kernel.name);
    return text("`{}` at line {}", kernel.name, site.source.substr(colon + 1));
  }

  /// An operand of the statement that makes `result`.
  std::string operand(TensorId tensor, TensorId result) const {
    if (tensor >= length(program_.tensors)) return "a rescaled operand";
    while (program_.tensors[tensor].updates != none) tensor = program_.tensors[tensor].updates;
    if (!program_.tensors[tensor].name.empty()) return text("`{}`", program_.tensors[tensor].name);
    if (writers_[tensor].empty()) return "an input";
    return writers_[tensor].back() == writers_[result].back() ? "its own intermediate"
                                                              : text("the output of {}", writer(tensor));
  }

 private:
  const Program& program_;
  const WritingKernels& writers_;
};

}  // namespace

std::string change_sentence(const std::vector<Detour>& detours, const Pass& pass, const WritingKernels& writers) {
  const Namer namer(pass.program(), writers);
  std::set<TensorId> tensors;
  std::set<TensorId> results;
  for (const Detour& detour : detours) {
    results.insert(detour.result);
    tensors.insert(detour.result);
    tensors.insert(detour.skipped.begin(), detour.skipped.end());
  }
  std::vector<std::string> products;
  std::vector<std::string> skipped_products;
  std::vector<std::string> sums;
  std::vector<std::string> others;
  for (const Einsum& einsum : pass.graph().einsums) {
    const Statement& statement = pass.program().statements[einsum.statement];
    if (!statement.nest || !tensors.contains(statement.tensors[0])) continue;
    const std::string kernel = namer.writer(statement.tensors[0]);
    if (einsum.macs.value > 0) {
      products.push_back(kernel);
      if (!results.contains(statement.tensors[0])) skipped_products.push_back(kernel);
    } else if (einsum.vector_ops.value > 0) {
      (statement.nest->reduction_axes() != 0 ? sums : others).push_back(kernel);
    }
  }
  std::erase_if(others, [&](const std::string& each) { return std::ranges::count(join(products, sums), each) > 0; });

  const Detour& main = *std::ranges::max_element(detours, {}, &Detour::saving);
  if (main.kind == ShortcutKind::MovedSum) {
    const std::string crossed = in_words(products.empty() ? others : products);
    const bool has_weights = std::ranges::any_of(main.made, &MadeTensor::is_fixed);
    return text("Move {} in front of {}, onto the operands{}.", in_words(sums),
                crossed.empty() ? "its scales and shifts" : crossed,
                has_weights ? "; the weights' part is done once, ahead of the run" : "");
  }
  if (main.kind == ShortcutKind::ContractionOrder) {
    std::vector<std::string> steps;
    for (const Detour& detour : detours) {
      std::vector<std::string> pair;
      pair.reserve(detour.first_pair.size());
      for (const TensorId tensor : detour.first_pair) pair.push_back(namer.operand(tensor, detour.result));
      if (!pair.empty())
        steps.push_back(text("For {}, first contract {}.", namer.writer(detour.result), joined(pair, " with ")));
    }
    const std::string what =
        text("Reorder the contractions, and never form the output of {}.", in_words(skipped_products));
    return joined(join({what}, steps), " ");
  }
  if (main.merges_weights)
    return text("Multiply the weights of {} together once, ahead of the run, to make one layer.", in_words(products));
  return text("Fold {} into the weights of {}, once, ahead of the run.",
              others.empty() ? "the scale" : text("the scale or shift of {}", in_words(others)), in_words(products));
}

}  // namespace solbound
