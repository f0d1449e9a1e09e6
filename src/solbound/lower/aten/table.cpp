#include "solbound/lower/aten/table.h"

#include <algorithm>

#include "solbound/support/text.h"

namespace solbound {
namespace aten {

void Table::add(std::string_view names, const std::function<Views(Call)>& lower, KernelKind kind) {
  while (!names.empty()) {
    const std::string_view name = names.substr(0, names.find(' '));
    if (!lowerings_.emplace(name, Lowering{lower, kind}).second) fail<InternalError>("{} has two lowerings", name);
    names.remove_prefix(std::min(name.size() + 1, names.size()));
  }
}

void Table::add_single(std::string_view names, const std::function<View(Call)>& lower, KernelKind kind) {
  add(names, [lower](Call call) { return Views{lower(call)}; }, kind);
}

const Lowering* Table::find(std::string_view op) const {
  const auto found = lowerings_.find(op);
  return found == lowerings_.end() ? nullptr : &found->second;
}

}  // namespace aten

const Lowering* find_aten_lowering(std::string_view op) {
  static const aten::Table table = [] {
    using namespace aten;
    Table filled;
    for (const auto add : {add_pointwise, add_creation, add_movement, add_contractions, add_windows, add_reductions,
                           add_normalisations, add_indexing, add_sequence_layers, add_complex})
      add(filled);
    return filled;
  }();
  return table.find(op);
}

}  // namespace solbound
