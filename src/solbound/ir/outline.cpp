#include "solbound/ir/outline.h"

#include "solbound/ir/print.h"
#include "solbound/ir/syntax.h"
#include "solbound/support/text.h"

namespace solbound {

Outline outline(const Program& program) {
  const Program bound = bind_sizes(program);
  const Printer printer(program);
  const std::vector<TensorId> storages = program.storages();
  const std::vector<bool> has_data = program.data_tensors();
  const Indices values = size_values(program);
  Outline found;
  for (int k = 0; k < length(values); ++k) found.sizes[program.sizes[k].name] = values[k].constant();
  const auto add = [&](TensorId id, std::string_view role, const Indices& extents, const Indices& bound_extents) {
    const TensorType& type = program.type(id);
    std::vector<std::string> written;
    written.reserve(extents.size());
    for (const Index& extent : extents) written.push_back(printer.index(extent));
    found.tensors.push_back({printer.name(id), std::string(role), std::string(name(type.dtype)), written,
                             constants(bound_extents), id, storages[id], !has_data[id], type.scales.has_value(),
                             type.is_sparse});
  };
  for (TensorId id = 0; id < length(program.tensors); ++id) {
    add(id, id == storages[id] ? syntax::spell(syntax::roles, program.tensors[id].role) : "update",
        program.type(id).extents, bound.type(id).extents);
  }
  for (int k = 0; k < length(program.results); ++k)
    add(program.results[k].tensor, "return", program.results[k].extents, bound.results[k].extents);
  for (const Statement& statement : program.statements) {
    if (statement.call) found.features.emplace_back(name(statement.call->builtin));
    if (program.kernels[statement.kernel].kind == KernelKind::Constant) found.features.emplace_back("constant");
  }
  return found;
}

Program with_types(Program program, const std::map<TensorId, std::string>& types) {
  const std::vector<TensorId> storages = program.storages();
  for (TensorId id = 0; id < length(storages); ++id) {
    const auto wanted = types.find(storages[id]);
    if (wanted == types.end()) continue;
    const std::optional<DType> dtype = find_dtype(wanted->second);
    if (!dtype) fail("'{}' is not an element type", wanted->second);
    TensorType type = program.type(id);
    type.dtype = *dtype;
    program.tensors[id].type = std::make_shared<const TensorType>(std::move(type));
  }
  return program;
}

Program without_contract_marks(Program program) {
  for (Statement& statement : program.statements) {
    if (!statement.nest) continue;
    Nest nest = *statement.nest;
    for (Axis& axis : nest.axes) axis.kind = axis.reduces() ? AxisKind::Reduce : axis.kind;
    statement.nest = std::make_shared<const Nest>(std::move(nest));
  }
  return program;
}

}  // namespace solbound
