#include "solbound/einsum/sources.h"

#include <algorithm>

namespace solbound {

std::vector<Source> find_sources(const Program& program) {
  std::vector<Source> sources;
  sources.reserve(program.tensors.size());
  for (const Tensor& tensor : program.tensors) {
    const Source external = tensor.role == Role::Weight ? Source::Weights : Source::Data;
    sources.push_back(tensor.is_external() ? external : Source::Constants);
  }
  // A loop can carry a source back to an earlier statement.
  for (bool goes_on = true; goes_on;) {
    goes_on = false;
    for (const Statement& statement : program.statements) {
      Source found = statement.call && statement.call->builtin <= Builtin::Random ? Source::Data : Source::Constants;
      for (const TensorId tensor : statement.tensors) {
        const TensorId base = program.tensors[tensor].updates;
        found = std::max({found, sources[tensor], base == none ? found : sources[base]});
      }
      for (int slot = 0; slot < statement.outputs(); ++slot) {
        goes_on |= statement.loop != none && sources[statement.tensors[slot]] != found;
        sources[statement.tensors[slot]] = found;
      }
    }
  }
  return sources;
}

}  // namespace solbound
