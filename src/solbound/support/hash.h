#pragma once

#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <vector>

namespace solbound {

inline std::size_t mix(std::size_t seed, std::uint64_t value) {
  const std::uint64_t product = (seed ^ value) * 0x9E3779B97F4A7C15ULL;
  return (product ^ (product >> 29)) + 0x632BE59BD9B4E019ULL;
}

/// Names a computation by the numbers and the addresses of the shared objects that it depends on.
class Key {
 public:
  Key() { words_.reserve(8); }
  Key& operator<<(std::int64_t word) {
    words_.push_back(word);
    hash_ = mix(hash_, word);
    return *this;
  }
  template <class T>
  Key& operator<<(const T* address) {
    return *this << reinterpret_cast<std::intptr_t>(address);
  }
  bool operator==(const Key&) const = default;
  std::size_t hash() const { return hash_; }

 private:
  std::size_t hash_ = 0;
  std::vector<std::int64_t> words_;
};

struct MemberHash {
  template <class T>
  std::size_t operator()(const T& value) const noexcept {
    return value.hash();
  }
};

/// Results by key. References to them stay valid.
template <class Value>
class Memo {
 public:
  template <class Compute>
  Value& get(const Key& key, const Compute& compute) {
    if (const auto found = values_.find(key); found != values_.end()) return found->second;
    return values_.emplace(key, compute()).first->second;
  }

 private:
  std::unordered_map<Key, Value, MemberHash> values_;
};

}  // namespace solbound
