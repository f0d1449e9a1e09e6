#pragma once

#include <cstddef>
#include <cstdint>

namespace solbound {

inline std::size_t mix(std::size_t seed, std::uint64_t value) {
  const std::uint64_t product = (seed ^ value) * 0x9E3779B97F4A7C15ULL;
  return (product ^ (product >> 29)) + 0x632BE59BD9B4E019ULL;
}

struct MemberHash {
  template <class T>
  std::size_t operator()(const T& value) const noexcept {
    return value.hash();
  }
};

}  // namespace solbound
