#pragma once

#include <cstdint>
#include <limits>
#include <stdexcept>
#include <vector>

#include "solbound/support/error.h"

namespace solbound {

using Int = std::int64_t;
/// For intermediate counts, and sums of MACs. Any other count that is reported goes through `narrow`.
__extension__ using Wide = __int128;
using Shape = std::vector<Int>;

[[noreturn]] inline void throw_overflow() {
  throw InputError("a count does not fit in 64 bits (the limit is 9223372036854775807); use smaller sizes");
}

// These also refuse the lowest value, so that whatever they return can be negated.

template <class T>
T checked_add(T a, T b) {
  T sum;
  if (__builtin_add_overflow(a, b, &sum) || sum == std::numeric_limits<T>::min()) throw_overflow();
  return sum;
}

template <class T>
T checked_mul(T a, T b) {
  T product;
  if (__builtin_mul_overflow(a, b, &product) || product == std::numeric_limits<T>::min()) throw_overflow();
  return product;
}

inline bool fits_int(Wide value) {
  return value <= std::numeric_limits<Int>::max() && value >= -std::numeric_limits<Int>::max();
}

/// Converting 128 bits is a call into the runtime, and sweeps do it for each point.
inline double to_double(Wide value) {
  return fits_int(value) ? static_cast<double>(static_cast<Int>(value)) : static_cast<double>(value);
}

inline Int narrow(Wide value) {
  if (!fits_int(value)) throw_overflow();
  return static_cast<Int>(value);
}

template <class T>
T floor_div(T a, T b) {
  const T quotient = a / b;
  return (a % b != 0 && (a < 0) != (b < 0)) ? quotient - 1 : quotient;
}

template <class T>
T ceil_div(T a, T b) {
  return -floor_div<T>(-a, b);
}

inline Int floor_mod(Int a, Int b) {
  const Int remainder = a % b;
  return (remainder != 0 && (remainder < 0) != (b < 0)) ? remainder + b : remainder;
}

inline Int volume(const Shape& shape) {
  Int product = 1;
  for (const Int extent : shape) product = checked_mul(product, extent);
  return product;
}

/// Row-major strides.
inline Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (std::size_t k = shape.size(); k > 1; --k) strides[k - 2] = checked_mul(strides[k - 1], shape[k - 1]);
  return strides;
}

/// The size of a container as an `int`, which is what ranks, axes and tensors are numbered with.
template <class Container>
int length(const Container& container) {
  return static_cast<int>(container.size());
}

template <class T>
std::vector<T> join(std::vector<T> head, const std::vector<T>& tail) {
  head.insert(head.end(), tail.begin(), tail.end());
  return head;
}

/// Items `first` up to `last`, or up to the end.
template <class T>
std::vector<T> part(const std::vector<T>& items, int first, int last = -1) {
  if (last < 0) last = length(items);
  if (first < 0 || first > last || last > length(items)) throw std::out_of_range("part");
  return {items.begin() + first, items.begin() + last};
}

/// A copy with one item replaced.
template <class T, class U>
std::vector<T> with(std::vector<T> items, int position, const U& item) {
  items.at(position) = item;
  return items;
}

}  // namespace solbound
