#pragma once

#include <cstdint>
#include <functional>

#include "solbound/ir/scalar.h"

namespace solbound {

/// What a `select` or a gather is, where nothing that counts makes its choice.
enum class Selections : std::uint8_t { AreOpaque, AreLinear };

/// A value's degree as a polynomial in the slots that `counts` accepts; more than any that matters if it is none.
int degree_in(const Scalar& value, const std::function<bool(int slot)>& counts,
              Selections selections = Selections::AreOpaque);

}  // namespace solbound
