#include "solbound/trace/scanner.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstring>
#include <limits>

#include "solbound/support/numbers.h"
#include "solbound/support/text.h"

namespace solbound {
namespace {

constexpr auto is_word_letter = [] {
  std::array<bool, 256> table{};
  for (const char letter : std::string_view("0123456789+-._abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ")) {
    table[letter] = true;
  }
  return table;
}();

/// The first quote or backslash, or `end`.
const char* find_text_stop(const char* from, const char* end) {
  const auto find = [&](char letter, const char* last) {
    const void* found = from == last ? nullptr : std::memchr(from, letter, last - from);
    return found != nullptr ? static_cast<const char*>(found) : last;
  };
  // A window at a time, or a long string of escapes would be searched to its end for each of them.
  for (; from != end; from += std::min<std::ptrdiff_t>(end - from, 256)) {
    const char* last = from + std::min<std::ptrdiff_t>(end - from, 256);
    if (const char* found = find('\\', find('"', last)); found != last) return found;
  }
  return end;
}

void append_code_point(std::string& text, unsigned code) {
  const int tail = int{code >= 0x80} + int{code >= 0x800} + int{code >= 0x10000};
  constexpr std::array<unsigned, 4> lead{0, 0xC0, 0xE0, 0xF0};
  text += static_cast<char>(lead[tail] | code >> (6 * tail));
  for (int each = tail - 1; each >= 0; --each) text += static_cast<char>(0x80 | (code >> (6 * each) & 0x3F));
}

}  // namespace

void JsonScanner::stop(std::string cause) const { throw BrokenJson(bytes_before_ + (at_ - begin_), std::move(cause)); }

void JsonScanner::append(std::string& text, const char* from) const {
  if (text.size() + (at_ - from) > max_text_bytes) {
    stop(solbound::text("a value is longer than {} MiB", max_text_bytes >> 20));
  }
  text.append(from, at_);
}

void JsonScanner::refill() {
  if (copy_ != nullptr) append(*copy_, copy_from_);
  bytes_before_ += end_ - begin_;
  const std::string_view chunk = source_ ? source_() : std::string_view();
  copy_from_ = begin_ = at_ = chunk.data();
  end_ = begin_ + chunk.size();
  if (chunk.empty()) stop("");
}

char JsonScanner::take() {
  if (at_ == end_) refill();
  return *at_++;
}

bool JsonScanner::enter(char opening) {
  if (peek() != opening) {
    skip();
    return false;
  }
  ++at_;
  return true;
}

bool JsonScanner::has_more(char closing) {
  while (peek() == ',') ++at_;
  if (*at_ != closing) return true;
  ++at_;
  return false;
}

std::string_view JsonScanner::key() {
  if (peek() != '"') stop("a key in quotes was expected");
  key_ = quoted();
  if (peek() != ':') stop("a colon was expected");
  ++at_;
  return key_;
}

void JsonScanner::unescape() {
  const char letter = take();
  if (letter != 'u') {
    const std::size_t known = std::string_view("bfnrt").find(letter);
    // Profilers write Windows paths without doubling the backslashes.
    if (known == std::string_view::npos && letter != '"' && letter != '\\' && letter != '/') scratch_ += '\\';
    scratch_ += known == std::string_view::npos ? letter : "\b\f\n\r\t"[known];
    return;
  }
  unsigned code = 0;
  for (int each = 0; each < 4; ++each) {
    if (at_ == end_) refill();
    unsigned digit = 0;
    if (std::from_chars(at_, at_ + 1, digit, 16).ec != std::errc{}) {
      scratch_ += "\\u";
      return;
    }
    code = code << 4 | digit;
    ++at_;
  }
  // The second half of a surrogate pair joins the first, which was written as three bytes.
  const std::size_t size = scratch_.size();
  if (code >> 10 == 0x37 && size >= 3 && scratch_[size - 3] == '\xED' && (scratch_[size - 2] & 0xF0) == 0xA0) {
    code = 0x10000 + ((scratch_[size - 2] & 0xF) << 16 | (scratch_[size - 1] & 0x3F) << 10 | (code & 0x3FF));
    scratch_.resize(size - 3);
  }
  append_code_point(scratch_, code);
}

std::string_view JsonScanner::quoted() {
  const char* from = ++at_;
  at_ = find_text_stop(from, end_);
  if (at_ != end_ && *at_ == '"') return {from, at_++};
  scratch_.clear();
  for (;; from = at_, at_ = find_text_stop(from, end_)) {
    append(scratch_, from);
    if (at_ == end_) {
      refill();
    } else if (*at_++ == '"') {
      return scratch_;
    } else {
      unescape();
    }
  }
}

void JsonScanner::skip_quoted() {
  for (++at_;;) {
    at_ = find_text_stop(at_, end_);
    if (at_ == end_) {
      refill();
    } else if (*at_++ == '"') {
      return;
    } else {
      take();
    }
  }
}

std::string_view JsonScanner::word() {
  if (!is_word_letter[static_cast<unsigned char>(*at_)]) stop("a value was expected");
  scratch_.clear();
  for (;; refill()) {
    const char* from = at_;
    while (at_ != end_ && is_word_letter[static_cast<unsigned char>(*at_)]) ++at_;
    if (at_ != end_ && scratch_.empty()) return {from, at_};
    append(scratch_, from);
    if (at_ != end_) return scratch_;
  }
}

std::string_view JsonScanner::scalar() {
  const char first = peek();
  if (first == '"') return quoted();
  if (first != '[' && first != '{') return word();
  skip();
  return {};
}

std::optional<Int> JsonScanner::integer() { return whole_text_as<Int>(scalar()); }

int JsonScanner::count() { return std::max(whole_text_as<int>(scalar()).value_or(0), 0); }

double JsonScanner::number() {
  return whole_text_as<double>(scalar()).value_or(std::numeric_limits<double>::quiet_NaN());
}

std::optional<Int> JsonScanner::nanoseconds() {
  constexpr Int most_microseconds = std::numeric_limits<Int>::max() / 1000 - 1;
  const std::string_view written = scalar();
  Int whole = 0;
  const auto [point, error] = std::from_chars(written.begin(), written.end(), whole);
  const std::string_view rest(point, written.end());
  if (error == std::errc{} && !written.starts_with('-') && whole < most_microseconds &&
      (rest.empty() ||
       (rest[0] == '.' &&
        std::ranges::all_of(rest.substr(1), [](char digit) { return digit >= '0' && digit <= '9'; })))) {
    const auto digit = [&](std::size_t place) { return place < rest.size() ? rest[place] - '0' : 0; };
    return whole * 1000 + (digit(1) * 100 + digit(2) * 10 + digit(3) + int{digit(4) >= 5});
  }
  const auto value = whole_text_as<double>(written);
  if (value && std::abs(*value) < static_cast<double>(most_microseconds) / 2) return std::llround(*value * 1000);
  return {};
}

void JsonScanner::skip() {
  int depth = 0;
  do {
    const char first = peek();
    if (first == '"') {
      skip_quoted();
    } else if (first == '[' || first == '{') {
      if (++depth > max_depth) stop(text("values are nested more than {} deep", max_depth));
      ++at_;
    } else if (depth == 0) {
      word();
    } else {
      depth -= int{first == ']' || first == '}'};
      ++at_;
    }
  } while (depth > 0);
}

void JsonScanner::copy(std::string& text) {
  peek();
  copy_ = &text;
  copy_from_ = at_;
  skip();
  copy_ = nullptr;
  append(text, copy_from_);
}

}  // namespace solbound
