#include "parts.h"

namespace solbound::bindings {

void bind_headroom(nanobind::module_& /*module*/) {}

}  // namespace solbound::bindings
