#pragma once

#include "solbound/ir/program.h"

namespace solbound {

/// Makes one tensor with several writers, as a concatenation has, of each buffer that starts empty and is filled slice
/// by slice before anything reads it. Every kernel costs what it did.
void join_pieces(Program& program);

}  // namespace solbound
