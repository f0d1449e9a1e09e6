#include "parts.h"

namespace solbound::bindings {

void bind_calibration(nanobind::module_& /*module*/) {}

}  // namespace solbound::bindings
