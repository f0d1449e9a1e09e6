#include "solbound/report/headroom.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "parts.h"
#include "solbound/report/baseline.h"
#include "solbound/support/units.h"

namespace solbound::bindings {
namespace {

// nanobind would pass durations as timedeltas, which end at the microsecond.
void make_measurement(Measurement* place, const std::vector<double>& samples, std::optional<double> baseline,
                      bool is_own) {
  new (place) Measurement{std::vector<Seconds>(samples.begin(), samples.end()), std::optional<Seconds>(baseline),
                          is_own, std::nullopt};
}

template <class Subject>
std::string headroom_of(const Subject& subject, const std::string& source, const Device& device, std::string_view fp32,
                        const Measurement& measurement, const Trace* trace, const std::string& step,
                        std::optional<int> traced_device) {
  return headroom_json(subject, source, device, {parse_fp32_policy(fp32), measurement, trace, step, traced_device});
}

}  // namespace

void bind_headroom(nanobind::module_& module) {
  using nanobind::arg;
  module.def("unit_in", &unit_in);
  module.def("parse_duration", &parse_duration);
  module.def("parse_share", &parse_share);
  nanobind::class_<Measurement>(module, "Measurement").def("__init__", &make_measurement, arg(), arg().none(), arg());
  module.def("headroom_json", &headroom_of<Pass>, arg(), arg(), arg(), arg(), arg(), arg().none(), arg(), arg().none());
  module.def("headroom_json", &headroom_of<Generation>, arg(), arg(), arg(), arg(), arg(), arg().none(), arg(),
             arg().none());

  nanobind::class_<SavedResult>(module, "SavedResult").def_static("read", &read_saved_result);
  nanobind::class_<Verdict>(module, "Verdict")
      .def_ro("passed", &Verdict::passed)
      .def_ro("sentence", &Verdict::sentence);
  module.def("difference_json", &difference_json);
  module.def("check_efficiency", &check_efficiency);
  module.def("check_regression", &check_regression);
}

}  // namespace solbound::bindings
