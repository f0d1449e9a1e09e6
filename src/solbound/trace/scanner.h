#pragma once

#include <cstddef>
#include <exception>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "solbound/support/integer.h"

namespace solbound {

/// Gives the next bytes of a file, valid until the next call. Empty at its end.
using ChunkSource = std::function<std::string_view()>;

/// The text ends, or stops being JSON, in the middle of a value.
struct BrokenJson : std::exception {
  BrokenJson(Int byte, std::string cause) : byte(byte), cause(std::move(cause)) {}
  Int byte;
  /// Empty if the text ends.
  std::string cause;
};

/// Pulls values from JSON as profilers write it: NaN, bytes that are not UTF-8, raw control characters and stray
/// commas all pass. A value of another type than the one asked for is skipped. It never recurses.
class JsonScanner {
 public:
  static constexpr std::size_t max_text_bytes = std::size_t{16} << 20;
  static constexpr int max_depth = 256;

  explicit JsonScanner(ChunkSource source) : source_(std::move(source)) {}
  explicit JsonScanner(std::string_view whole) : begin_(whole.data()), at_(begin_), end_(begin_ + whole.size()) {}

  /// The next character that is not white space.
  char peek() {
    for (;; refill()) {
      while (at_ != end_ && is_space(*at_)) ++at_;
      if (at_ != end_) return *at_;
    }
  }

  /// Calls `visit(key)`, which must take the value, for each member. The key lasts until the next key is read.
  template <class Visit>
  void members(Visit visit) {
    if (!enter('{')) return;
    while (has_more('}')) visit(key());
  }

  /// Calls `visit()`, which must take the value, for each element.
  template <class Visit>
  void elements(Visit visit) {
    if (!enter('[')) return;
    while (has_more(']')) visit();
  }

  /// A string's text, or a number or a word as written; empty for an array or an object. It lasts until the next call.
  std::string_view scalar();
  /// These take a number in quotes too.
  std::optional<Int> integer();
  /// Zero, unless it is a positive int.
  int count();
  /// Not a number, if it is none.
  double number();
  /// Microseconds as written, in whole nanoseconds with no loss.
  std::optional<Int> nanoseconds();
  void skip();
  /// Skips a value and appends its JSON to `text`.
  void copy(std::string& text);

 private:
  static bool is_space(char letter) { return letter == ' ' || letter == '\n' || letter == '\r' || letter == '\t'; }
  void refill();
  char take();
  bool enter(char opening);
  bool has_more(char closing);
  std::string_view key();
  std::string_view quoted();
  std::string_view word();
  void unescape();
  void skip_quoted();
  void append(std::string& text, const char* from) const;
  [[noreturn]] void stop(std::string cause) const;

  ChunkSource source_;
  const char* begin_ = nullptr;
  const char* at_ = nullptr;
  const char* end_ = nullptr;
  Int bytes_before_ = 0;
  std::string key_, scratch_;
  std::string* copy_ = nullptr;
  const char* copy_from_ = nullptr;
};

}  // namespace solbound
