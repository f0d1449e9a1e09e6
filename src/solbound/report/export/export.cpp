#include "solbound/report/export/export.h"

#include "solbound/support/text.h"

namespace solbound {

std::string export_graph(const Pass& pass, std::string_view format) {
  if (format == "accelforge") return accelforge_yaml(pass);
  if (format == "timeloop") return timeloop_yaml(pass);
  if (format == "dot") return graphviz_dot(pass);
  fail("the format must be accelforge, timeloop or dot, not '{}'", format);
}

}  // namespace solbound
