#include "parts.h"

namespace solbound::bindings {

void bind_gap(nanobind::module_& /*module*/) {}

}  // namespace solbound::bindings
