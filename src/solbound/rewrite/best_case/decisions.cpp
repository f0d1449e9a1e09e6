#include "solbound/rewrite/best_case/decisions.h"

#include <algorithm>

namespace solbound {

std::optional<Program> unconditional_part(const Program& program) {
  const auto is_conditional = [&](const Statement& statement) {
    const Kernel& kernel = program.kernels[statement.kernel];
    return kernel.site && kernel.site->is_conditional;
  };
  if (std::ranges::none_of(program.statements, is_conditional) &&
      std::ranges::none_of(program.results, &Result::is_conditional))
    return std::nullopt;
  Program part = program;
  std::vector<bool> is_dropped(program.tensors.size());
  for (const Statement& statement : program.statements) {
    for (int slot = 0; slot < statement.outputs() && is_conditional(statement); ++slot) {
      is_dropped[statement.tensors[slot]] = true;
      part.tensors[statement.tensors[slot]].updates = none;
    }
  }
  std::erase_if(part.statements, is_conditional);
  std::erase_if(part.results, [&](const Result& result) { return result.is_conditional || is_dropped[result.tensor]; });
  return part;
}

}  // namespace solbound
