#include "parts.h"

namespace solbound::bindings {

void bind_traces(nanobind::module_& /*module*/) {}

}  // namespace solbound::bindings
