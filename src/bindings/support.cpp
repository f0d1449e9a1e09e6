#include "parts.h"
#include "solbound/support/units.h"

namespace solbound::bindings {

void bind_support(nb::module_& module) {
  module.def("parse_duration", &parse_duration);
  module.def("parse_share", &parse_share);
  module.def("parse_size", [](std::string_view written) { return parse_figure(written, Dimension::Size); });
  module.def("unit_in", &unit_in);
}

}  // namespace solbound::bindings
