#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "solbound/ir/program.h"

namespace solbound {

struct Token {
  enum class Kind : std::uint8_t { Word, Number, String, Symbol, End };
  Kind kind = Kind::End;
  std::string_view text;
  int offset = 0;
};

/// Reads Loop IR text a token at a time. A copy looks ahead.
class Lexer {
 public:
  explicit Lexer(const SourceText& source);

  const Token& peek() const { return token_; }
  Token next();
  /// Whether the next token is this word or symbol.
  bool at(std::string_view text) const { return token_.text == text; }
  bool accept(std::string_view text);
  void expect(std::string_view text);
  Token word(std::string_view what);
  std::string string(std::string_view what);

  [[noreturn]] void fail_at(const Token& token, const std::string& message) const;
  [[noreturn]] void fail_expected(std::string_view what) const;

 private:
  const SourceText* source_;
  Token token_;
};

bool is_word_letter(char letter);
/// As a string token, on one line.
std::string quoted(std::string_view text);

}  // namespace solbound
