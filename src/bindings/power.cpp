#include "solbound/report/power.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "parts.h"

namespace solbound::bindings {

void bind_power(nanobind::module_& module) {
  namespace nb = nanobind;
  using Reading = std::optional<double>;
  nb::class_<PowerSample>(module, "PowerSample")
      .def(nb::init<double, Reading, Reading, Reading, Reading, std::optional<std::uint64_t>>(), nb::arg("watts"),
           nb::arg("seconds").none(), nb::arg("utilisation").none(), nb::arg("hertz").none(), nb::arg("celsius").none(),
           nb::arg("reasons") = nb::none());
  nb::class_<PowerSeries>(module, "PowerSeries").def(nb::init<std::string, std::vector<PowerSample>>());
  nb::class_<PowerLog>(module, "PowerLog")
      .def(nb::init<std::string, std::string, std::string, std::vector<PowerSeries>, std::vector<std::string>>())
      .def("report", &power_json, nb::arg().none(), nb::arg().none());
}

}  // namespace solbound::bindings
