#pragma once

#include <algorithm>
#include <array>
#include <deque>
#include <span>
#include <utility>
#include <vector>

#include "solbound/support/hash.h"

namespace solbound {

/// Names a computation by the numbers and the addresses of the shared objects that it depends on.
/// One is made for each statement of a program, so short ones do not allocate.
class Key {
 public:
  [[gnu::always_inline]] Key& operator<<(std::int64_t word) {
    if (size_ < short_words_.size()) {
      short_words_[size_] = word;
    } else {
      add_long(word);
    }
    ++size_;
    hash_ = mix(hash_, word);
    return *this;
  }
  template <class T>
  Key& operator<<(const T* address) {
    return *this << reinterpret_cast<std::intptr_t>(address);
  }

  std::span<const std::int64_t> words() const {
    return {long_words_.empty() ? short_words_.data() : long_words_.data(), size_};
  }
  std::size_t hash() const { return hash_; }

 private:
  /// Apart, so that the usual case is inlined.
  [[gnu::noinline]] void add_long(std::int64_t word) {
    if (long_words_.empty()) long_words_.assign(short_words_.begin(), short_words_.end());
    long_words_.push_back(word);
  }

  std::size_t hash_ = 0;
  std::size_t size_ = 0;
  std::array<std::int64_t, 16> short_words_{};
  std::vector<std::int64_t> long_words_;
};

/// Results by key. References to them stay valid. The table is flat, since at a million operators the time goes to
/// cache misses here.
template <class Value>
class Memo {
 public:
  template <class Compute>
  Value& get(const Key& key, const Compute& compute) {
    const auto hash = static_cast<std::uint32_t>(key.hash());
    for (std::size_t at = first_slot(hash); slots_[at].entry != 0; at = first_slot(at + 1)) {
      if (slots_[at].hash != hash) continue;
      Entry& entry = entries_[slots_[at].entry - 1];
      if (std::ranges::equal(std::span(words_).subspan(entry.first_word, entry.words), key.words())) return entry.value;
    }
    Value value = compute();
    entries_.push_back({words_.size(), key.words().size(), std::move(value)});
    words_.insert(words_.end(), key.words().begin(), key.words().end());
    if (2 * entries_.size() > slots_.size()) {
      for (const Slot slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
        if (slot.entry != 0) place(slot);
      }
    }
    place({hash, static_cast<std::uint32_t>(entries_.size())});
    return entries_.back().value;
  }

 private:
  struct Entry {
    std::size_t first_word;
    std::size_t words;
    Value value;
  };
  struct Slot {
    std::uint32_t hash = 0;
    /// Counted from 1; 0 marks a free slot.
    std::uint32_t entry = 0;
  };

  std::size_t first_slot(std::size_t hash) const { return hash & (slots_.size() - 1); }
  void place(Slot slot) {
    std::size_t at = first_slot(slot.hash);
    while (slots_[at].entry != 0) at = first_slot(at + 1);
    slots_[at] = slot;
  }

  std::vector<Slot> slots_ = std::vector<Slot>(8);
  std::deque<Entry> entries_;
  std::vector<std::int64_t> words_;
};

}  // namespace solbound
