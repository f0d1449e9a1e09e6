#pragma once

#include <chrono>
#include <compare>

#include "solbound/support/integer.h"

namespace solbound {

/// A count with a unit, so that MACs, operations and bytes cannot be mixed up. Sums check for overflow.
template <class Unit, class Number = Int>
struct Count {
  Number value = 0;

  Count& operator+=(Count other) {
    value = checked_add(value, other.value);
    return *this;
  }
  friend Count operator+(Count a, Count b) { return a += b; }
  auto operator<=>(const Count&) const = default;
  double real() const { return to_double(value); }
};

using Seconds = std::chrono::duration<double>;
/// One step of a large training run passes 2^63.
using Macs = Count<struct MacUnit, Wide>;
using VectorOps = Count<struct VectorOpUnit>;
using Bytes = Count<struct ByteUnit>;

}  // namespace solbound
