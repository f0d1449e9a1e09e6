#include "solbound/report/parallel.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "parts.h"

namespace solbound::bindings {
namespace {

template <class Subject>
std::string parallel_report_of(const Subject& subject, const std::string& source, const Device& device,
                               std::string_view fp32, const ParallelLayout& layout) {
  return parallel_report_json(subject, source, device, parse_fp32_policy(fp32), layout);
}

}  // namespace

void bind_parallel(nanobind::module_& module) {
  using nanobind::arg;
  nanobind::class_<ParallelLayout>(module, "ParallelLayout")
      .def_static("read", &read_parallel_layout, arg().none(), arg(), arg(), arg().none(), arg());
  module.def("parallel_report", &parallel_report_of<Pass>);
  module.def("parallel_report", &parallel_report_of<Generation>);
}

}  // namespace solbound::bindings
