#include "solbound/lower/table.h"

namespace solbound {

Table lax_table() { return {}; }

}  // namespace solbound
