#include "parts.h"
#include "solbound/hardware/calibration/trials.h"
#include "solbound/hardware/device.h"
#include "solbound/report/json.h"

namespace solbound::bindings {

void bind_hardware(nb::module_& module) {
  nb::class_<Device>(module, "Device").def("json", &to_json<Device>).def("with_on_chip", &Device::with_on_chip);
  module.def("read_device", &read_device);
  module.def("match_device_name", &match_device_name);
  using Unlocked = nb::call_guard<nb::gil_scoped_release>;
  nb::class_<ArithmeticKernel>(module, "ArithmeticKernel")
      .def_ro("name", &ArithmeticKernel::name)
      .def_ro("adds", &ArithmeticKernel::adds)
      .def_ro("is_matrix_only", &ArithmeticKernel::is_matrix_only)
      .def_prop_ro("format", [](const ArithmeticKernel& kernel) { return name(kernel.format()); });
  nb::class_<UnmeasuredUnit>(module, "UnmeasuredUnit")
      .def_ro("name", &UnmeasuredUnit::name)
      .def_prop_ro("formats", [](const UnmeasuredUnit& unit) {
        std::vector<std::string_view> names;
        names.reserve(unit.formats.size());
        for (const Format format : unit.formats) names.push_back(name(format));
        return names;
      });
  nb::class_<MemoryKernel>(module, "MemoryKernel")
      .def_ro("name", &MemoryKernel::name)
      .def_ro("bypasses_caches", &MemoryKernel::bypasses_caches);
  nb::class_<MeasuredRate>(module, "MeasuredRate")
      .def_ro("together", &MeasuredRate::together)
      .def_ro("apart", &MeasuredRate::apart)
      .def_ro("undisturbed", &MeasuredRate::undisturbed);
  module.def("arithmetic_kernels", [] { return arithmetic_kernels().kernels; });
  module.def("unmeasured_units", [] { return arithmetic_kernels().unmeasured; });
  module.def("memory_kernels", &memory_kernels);
  module.def("measure_arithmetic", &measure_arithmetic, Unlocked());
  module.def("measure_memory", &measure_memory, Unlocked());
}

}  // namespace solbound::bindings
