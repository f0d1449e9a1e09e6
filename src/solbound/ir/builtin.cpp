#include "solbound/ir/builtin.h"

#include <algorithm>
#include <array>

namespace solbound {
namespace {

struct Definition {
  std::string_view name;
  /// The trailing axes that one row has; -1 for a call that is one row.
  int core_rank;
  int inputs;
  std::string_view form;
};

constexpr std::array<Definition, 8> definitions{{
    {"opaque", -1, -1, ""},
    {"random", -1, -1, ""},
    {"empty", -1, 0, "no input and one output"},
    {"argsort", 1, 1, "[..., n] -> [..., k] with k at most n"},
    {"nonzero", -1, 1, "one input of rank r -> [n, r]"},
    {"fft", 2, 1, "[..., n, 2] -> [..., n, 2]"},
    {"cholesky", 2, 1, "[..., n, n] -> [..., n, n]"},
    {"solve", 2, 2, "[..., n, n], [..., n, k] -> [..., n, k]"},
}};

const Definition& definition(Builtin builtin) { return definitions[static_cast<std::size_t>(builtin)]; }

bool fits(const Call& call, const std::vector<Shape>& shapes) {
  const Definition& rule = definition(call.builtin);
  if (rule.inputs < 0) return true;
  if (call.outputs != 1 || length(shapes) != 1 + rule.inputs || length(shapes[0]) < rule.core_rank) return false;
  const Shape& out = shapes[0];
  const int last = length(out) - 1;
  switch (call.builtin) {
    case Builtin::Argsort:
      return shapes[1].size() == out.size() && with(shapes[1], last, out[last]) == out && out[last] <= shapes[1][last];
    case Builtin::Nonzero:
      return last == 1 && out[1] == length(shapes[1]);
    case Builtin::Fft:
      return shapes[1] == out && out[last] == 2;
    case Builtin::Cholesky:
      return shapes[1] == out && out[last] == out[last - 1];
    case Builtin::Solve:
      return shapes[2] == out && shapes[1] == with(out, last, out[last - 1]);
    default:
      return true;
  }
}

}  // namespace

std::string_view name(Builtin builtin) { return definition(builtin).name; }

std::optional<Builtin> find_builtin(std::string_view name) {
  const auto* found = std::ranges::find(definitions, name, &Definition::name);
  if (found == definitions.end()) return std::nullopt;
  return static_cast<Builtin>(found - definitions.begin());
}

std::vector<std::string> builtin_names() {
  std::vector<std::string> names;
  names.reserve(definitions.size());
  for (const Definition& each : definitions) names.emplace_back(each.name);
  return names;
}

int batch_rank(Builtin builtin, const std::vector<Shape>& shapes) {
  const int core = definition(builtin).core_rank;
  return core < 0 ? 0 : length(shapes[0]) - core;
}

Int operations_per_row(const Call& call, const std::vector<Shape>& shapes) {
  if (definition(call.builtin).inputs <= 0) return 0;
  return volume(part(shapes[1], batch_rank(call.builtin, shapes))) / (call.builtin == Builtin::Cholesky ? 2 : 1);
}

std::optional<std::string_view> shape_fault(const Call& call, const std::vector<Shape>& shapes) {
  return fits(call, shapes) ? std::nullopt : std::optional(definition(call.builtin).form);
}

}  // namespace solbound
