#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "named_changes.h"
#include "parts.h"
#include "solbound/bounds/sweep.h"
#include "solbound/einsum/describe.h"
#include "solbound/einsum/mask_pattern.h"
#include "solbound/einsum/retype.h"
#include "solbound/exec/execute.h"
#include "solbound/ir/index_predicates.h"
#include "solbound/ir/outline.h"
#include "solbound/ir/parse.h"
#include "solbound/ir/print.h"
#include "solbound/ir/verify.h"
#include "solbound/lower/lower.h"
#include "solbound/report/export/export.h"
#include "solbound/report/report.h"
#include "solbound/rewrite/tidy.h"

namespace nb = nanobind;
using namespace solbound;

namespace {

using Array = nb::ndarray<nb::numpy, double, nb::ndim<1>>;
using ArrayView = nb::ndarray<const double, nb::c_contig, nb::device::cpu>;

Array to_array(Values values) {
  auto* owned = new Values(std::move(values));
  const nb::capsule owner(owned, [](void* held) noexcept { delete static_cast<Values*>(held); });
  return {owned->data(), {owned->size()}, owner};
}

std::pair<std::vector<Array>, std::map<TensorId, Array>> run(const Program& program,
                                                             const std::map<TensorId, ArrayView>& arrays) {
  std::map<TensorId, Values> feeds;
  for (const auto& [tensor, array] : arrays) feeds[tensor].assign(array.data(), array.data() + array.size());
  Execution execution = execute(program, std::move(feeds));
  std::pair<std::vector<Array>, std::map<TensorId, Array>> converted;
  for (Values& values : execution.results) converted.first.push_back(to_array(std::move(values)));
  for (auto& [tensor, values] : execution.states) converted.second[tensor] = to_array(std::move(values));
  return converted;
}

Program lower_json(std::string_view json_text) { return lower(read_op_graph(json_text)); }

using bindings::named_type;
using bindings::NamedChanges;
using bindings::TypeWord;
using Assumptions = std::vector<std::pair<std::string, bool>>;

/// By tensor: its type, that of its scales, their group, the types of its zero points and activations, and whether it
/// is sparse.
using NamedTypes = std::map<TensorId, std::tuple<std::string, TypeWord, Int, TypeWord, TypeWord, bool>>;

StatedTypes stated_types(const NamedTypes& named) {
  StatedTypes stated;
  for (const auto& [tensor, row] : named) {
    const auto& [dtype, scale, group, zeros, activations, is_sparse] = row;
    const auto scales =
        scale ? std::optional(Scales{named_type(scale).value(), group, named_type(zeros)}) : std::nullopt;
    stated.emplace(tensor, StatedType{named_type(dtype).value(), scales, is_sparse, named_type(activations)});
  }
  return stated;
}

Pass lift_changed(Program program, const NamedChanges& changes, const Assumptions& given, const NamedTypes& stated = {},
                  const std::vector<std::string>& warnings = {}) {
  std::vector<Assumption> assumptions;
  assumptions.reserve(given.size());
  for (const auto& [sentence, errs_upward] : given) assumptions.push_back({sentence, errs_upward});
  for (const std::string& sentence : warnings)
    assumptions.push_back({.text = sentence, .errs_upward = false, .is_warning = true});
  return Pass(retype(std::move(program), bindings::type_changes(changes), stated_types(stated)), assumptions);
}

Array sweep(const Pass& workload, const std::vector<std::string>& names,
            const nb::ndarray<const Int, nb::c_contig, nb::device::cpu>& rows, const std::vector<Device>& devices,
            std::string_view fp32, int threads) {
  Values flat;
  {
    const nb::gil_scoped_release unlocked;
    const SizeTable table{names, {rows.data(), rows.size()}};
    for (const BoundSeconds& each : sweep_sizes(workload.source(), table, devices, parse_fp32_policy(fp32), threads))
      flat.insert(flat.end(), each.begin(), each.end());
  }
  return to_array(std::move(flat));
}

template <class Subject>
std::string report(const Subject& subject, const std::string& source, const Device& device, std::string_view fp32) {
  return report_json(subject, source, device, parse_fp32_policy(fp32));
}

}  // namespace

NB_MODULE(_core, module) {
  // The command line leaves without collecting its garbage.
  nb::set_leak_warnings(false);
  const nb::exception<InputError> input_error(module, "InputError");
  const nb::exception<InternalError> internal_error(module, "InternalError");

  bindings::bind_interrupts();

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
             return std::tuple(cost.work.macs().value, cost.bytes().value, cost.work.vector_ops().value);
           })
      .def("execution_cost", [](const Program& program) {
        const ExecutionCost cost = execution_cost(program);
        return std::tuple(cost.products, cost.other_points, cost.peak_bytes);
      });
  module.def("parse_program", &parse_program);
  module.def("lower", &lower_json);
  module.def("has_lowering", &has_lowering);
  module.attr("MASK_FILL") = mask_fill;

  nb::class_<Device>(module, "Device").def("json", &device_json).def("with_on_chip", &Device::with_on_chip);
  module.def("read_device", &read_device);
  module.def("match_device_name", &match_device_name);

  nb::class_<Pass>(module, "Workload")
      .def("program", &Pass::source, nb::rv_policy::reference_internal)
      .def("einsums", &describe_graph)
      .def("seconds",
           [](const Pass& workload, const Device& device, std::string_view fp32) {
             const Bounds bounds = find_bounds(workload, device, parse_fp32_policy(fp32));
             return std::tuple(bounds.unfused.time.count(), bounds.fused.time.count(), bounds.cache_aware.time.count(),
                               bounds.hard_floor.time.count());
           })
      .def("export", &export_graph)
      .def("sweep", &sweep)
      .def("curve", &curve_json, nb::arg(), nb::arg().none(), nb::arg())
      .def("report", &report<Pass>);
  module.def("lift",
             [](const Program& program, const NamedChanges& changes) { return lift_changed(program, changes, {}); });
  module.def(
      "lift_op_graph",
      [](std::string_view json_text, const NamedChanges& changes, const Assumptions& assumptions,
         const NamedTypes& stated, const std::vector<std::string>& warnings) {
        return lift_changed(lower_json(json_text), changes, assumptions, stated, warnings);
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg("stated") = NamedTypes(),
      nb::arg("warnings") = std::vector<std::string>());

  nb::class_<Phase>(module, "Stretch").def(nb::init<Pass, Pass, Int>()).def("predicts", &Phase::predicts);
  nb::class_<Generation>(module, "Generation")
      .def(nb::init<Int, Int, Pass, std::vector<Phase>>())
      .def_ro("prefill", &Generation::prefill)
      .def("report", &report<Generation>);

  bindings::bind_traces(module);
  bindings::bind_gap(module);
  bindings::bind_headroom(module);
  bindings::bind_calibration(module);
  bindings::bind_power(module);
  bindings::bind_plan(module);
  bindings::bind_advise(module);
  bindings::bind_parallel(module);
  bindings::bind_system(module);
  bindings::bind_algebra(module);
}
