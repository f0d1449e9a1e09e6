#include "solbound/report/system.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "parts.h"

namespace solbound::bindings {

void bind_system(nanobind::module_& module) {
  nanobind::class_<SystemReport>(module, "SystemReport")
      .def(nanobind::init<std::string_view, const std::vector<std::string>&>())
      .def("set_device", &SystemReport::set_device)
      .def("set_model", &SystemReport::set_model<Pass>)
      .def("set_model", &SystemReport::set_model<Generation>)
      .def("set_samples", &SystemReport::set_samples)
      .def("json", &SystemReport::json);
}

}  // namespace solbound::bindings
