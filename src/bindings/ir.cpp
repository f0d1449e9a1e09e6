#include "parts.h"
#include "solbound/einsum/pass.h"
#include "solbound/exec/execute.h"
#include "solbound/ir/index_predicates.h"
#include "solbound/ir/outline.h"
#include "solbound/ir/parse.h"
#include "solbound/ir/print.h"
#include "solbound/ir/verify.h"
#include "solbound/lower/lower.h"
#include "solbound/rewrite/algebra/shortcuts.h"
#include "solbound/rewrite/tidy.h"

namespace solbound::bindings {
namespace {

std::pair<std::vector<Array>, std::map<TensorId, Array>> run(
    const Program& program, const std::map<TensorId, ArrayView<const double>>& arrays) {
  std::map<TensorId, Values> feeds;
  for (const auto& [tensor, array] : arrays) feeds[tensor].assign(array.data(), array.data() + array.size());
  Execution execution = execute(program, std::move(feeds));
  std::pair<std::vector<Array>, std::map<TensorId, Array>> converted;
  for (Values& values : execution.results) converted.first.push_back(to_array(std::move(values)));
  for (auto& [tensor, values] : execution.states) converted.second[tensor] = to_array(std::move(values));
  return converted;
}

}  // namespace

void bind_ir(nb::module_& module) {
  nb::class_<Declared>(module, "Declared")
      .def_ro("name", &Declared::name)
      .def_ro("role", &Declared::role)
      .def_ro("dtype", &Declared::dtype)
      .def_ro("extents", &Declared::extents)
      .def_ro("shape", &Declared::shape)
      .def_ro("tensor", &Declared::tensor)
      .def_ro("storage", &Declared::storage)
      .def_ro("is_constant", &Declared::is_constant)
      .def_ro("has_scales", &Declared::has_scales)
      .def_ro("is_sparse", &Declared::is_sparse);
  nb::class_<Outline>(module, "Outline")
      .def_ro("sizes", &Outline::sizes)
      .def_ro("tensors", &Outline::tensors)
      .def_ro("features", &Outline::features);
  nb::class_<IndexPredicate>(module, "IndexPredicate")
      .def_ro("offset", &IndexPredicate::offset)
      .def_ro("text", &IndexPredicate::text)
      .def_ro("low", &IndexPredicate::low)
      .def_ro("high", &IndexPredicate::high)
      .def_ro("threshold", &IndexPredicate::threshold);
  nb::class_<Program>(module, "Program")
      .def("outline", &outline)
      .def("index_predicates", &find_index_predicates)
      .def("verify", [](const Program& program) { verify(bind_sizes(program)); })
      .def("with_types", &with_types)
      .def("without_contract_marks", &without_contract_marks)
      .def("execution_effort", &execution_effort)
      .def("text", &print_program)
      .def("resize", &resize)
      .def("tidied", &tidied)
      .def("random_tensors", &random_tensors)
      .def("execute", &run)
      .def("fused_cost",
           [](const Program& program) {
             const Cost cost = Pass(program).graph().cost;
             return std::tuple(narrow(cost.work.macs().value), cost.bytes().value, cost.work.vector_ops().value);
           })
      .def("execution_cost", [](const Program& program) {
        const ExecutionCost cost = execution_cost(program);
        return std::tuple(cost.products, cost.other_points, cost.peak_bytes);
      });
  module.def("parse_program", &parse_program);
  module.def("lower", [](std::string_view json_text) { return lower(read_op_graph(json_text)); });
  module.def("has_lowering", &has_lowering);
  nb::class_<Shortcut>(module, "Shortcut")
      .def_prop_ro("kind", [](const Shortcut& shortcut) { return name(shortcut.kind); })
      .def_ro("change", &Shortcut::change)
      .def_ro("places", &Shortcut::places)
      .def_ro("check", &Shortcut::check)
      .def_ro("program", &Shortcut::program)
      .def_ro("derivation", &Shortcut::derivation);
  module.def("find_shortcuts", &find_shortcuts);
}

}  // namespace solbound::bindings
