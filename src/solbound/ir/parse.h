#pragma once

#include <string>

#include "solbound/ir/program.h"

namespace solbound {

/// Reads Loop IR text. An InputError shows the line, the column and the text there; `file` names it.
Program parse_program(std::string text, std::string file = "<text>");

}  // namespace solbound
