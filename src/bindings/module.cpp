#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "solbound/einsum/describe.h"
#include "solbound/exec/execute.h"
#include "solbound/ir/parse.h"
#include "solbound/ir/print.h"
#include "solbound/lower/lower.h"
#include "solbound/report/report.h"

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

Workload lift_json(std::string_view json_text, const std::vector<std::string>& conditions) {
  std::vector<Assumption> assumptions;
  assumptions.reserve(conditions.size());
  for (const std::string& condition : conditions) assumptions.push_back({condition, true});
  return Workload(lower_json(json_text), assumptions);
}

}  // namespace

NB_MODULE(_core, module) {
  const nb::exception<InputError> input_error(module, "InputError");
  const nb::exception<InternalError> internal_error(module, "InternalError");

  nb::class_<Program>(module, "Program")
      .def("text", &print_program)
      .def("resize", &resize)
      .def("random_tensors", &random_tensors)
      .def("execute", &run)
      .def("execution_cost", [](const Program& program) {
        const ExecutionCost cost = execution_cost(program);
        return std::tuple(cost.products, cost.other_points, cost.peak_bytes);
      });
  module.def("parse_program", &parse_program);
  module.def("lower", &lower_json);
  module.def("has_lowering", &has_lowering);

  nb::class_<Device>(module, "Device").def("json", &device_json);
  module.def("read_device", &read_device);
  module.def("match_device_name", &match_device_name);

  nb::class_<Workload>(module, "Workload")
      .def("program", &Workload::source, nb::rv_policy::reference_internal)
      .def("einsums", &describe_graph)
      .def("seconds",
           [](const Workload& workload, const Device& device, std::string_view fp32) {
             const Bounds bounds = find_bounds(workload, device, parse_fp32_policy(fp32));
             return std::pair(bounds.unfused.time.count(), bounds.fused.time.count());
           })
      .def("report",
           [](const Workload& workload, const std::string& source, const Device& device, std::string_view fp32) {
             return report_json(workload, source, device, parse_fp32_policy(fp32));
           });
  module.def("lift", [](const Program& program) { return Workload(program); });
  module.def("lift_op_graph", &lift_json);
}
