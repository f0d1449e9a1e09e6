#include "solbound/lower/table.h"

namespace solbound {

Table onnx_table() { return {}; }

}  // namespace solbound
