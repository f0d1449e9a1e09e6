#pragma once

#include <string>

#include "solbound/support/fields.h"

namespace solbound {

/// By command, the JSON Schema (2020-12) of its result. Each stands alone, and allows no field that it does not
/// describe.
ByName<std::string> result_schemas();

}  // namespace solbound
