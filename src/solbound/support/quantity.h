#pragma once

#include <chrono>
#include <compare>

#include "solbound/support/integer.h"

namespace solbound {

/// A count with a unit, so that MACs, operations and bytes cannot be mixed up. Sums check for overflow.
template <class Unit>
struct Count {
  Int value = 0;

  Count& operator+=(Count other) {
    value = checked_add(value, other.value);
    return *this;
  }
  friend Count operator+(Count a, Count b) { return a += b; }
  auto operator<=>(const Count&) const = default;
  double real() const { return static_cast<double>(value); }
};

using Seconds = std::chrono::duration<double>;
using Macs = Count<struct MacUnit>;
using VectorOps = Count<struct VectorOpUnit>;
using Bytes = Count<struct ByteUnit>;

}  // namespace solbound
