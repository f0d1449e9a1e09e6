#include "solbound/report/export/export.h"

#include "solbound/support/text.h"

namespace solbound {

std::string export_graph(const Workload& workload, std::string_view format) {
  if (format == "accelforge") return accelforge_yaml(workload);
  if (format == "timeloop") return timeloop_yaml(workload);
  if (format == "dot") return graphviz_dot(workload);
  fail("the format must be accelforge, timeloop or dot, not '{}'", format);
}

}  // namespace solbound
