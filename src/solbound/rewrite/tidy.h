#pragma once

#include "solbound/ir/program.h"

namespace solbound {

/// The program without the work that only the way it is written calls for, which would raise its bounds.
///
/// It keeps its named sizes, and gives the same values on finite data up to rounding, at any sizes of at least 1 that
/// it is valid for. If it marks no kernels it becomes one, since its statements then say nothing about operators.
/// Throws an InputError if the program is not valid.
Program tidied(Program program);

}  // namespace solbound
