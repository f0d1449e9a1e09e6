#include "solbound/ir/lexer.h"

#include <algorithm>
#include <array>
#include <utility>

#include "solbound/support/text.h"

namespace solbound {
namespace {

// Longer symbols come before their prefixes.
constexpr std::array<std::string_view, 27> symbols{"max=", "min=", "+=", "*=", "<=", ">=", "==", "!=", "->",
                                                   "//",   "+",    "-",  "*",  "/",  "%",  "<",  ">",  "=",
                                                   "(",    ")",    "[",  "]",  "{",  "}",  ",",  ":",  ";"};

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

std::size_t skip_blank(std::string_view text, std::size_t position) {
  position = std::min(text.find_first_not_of(" \t\r\n", position), text.size());
  while (position < text.size() && text[position] == '#') {
    position = std::min(text.find_first_not_of(" \t\r\n", text.find('\n', position)), text.size());
  }
  return position;
}

Token scan(const SourceText& source, std::size_t position) {
  const auto offset = static_cast<int>(skip_blank(source.text, position));
  const std::string_view rest = std::string_view(source.text).substr(offset);
  if (rest.empty()) return {Token::Kind::End, rest, offset};
  for (const std::string_view symbol : symbols) {
    if (rest.starts_with(symbol)) return {Token::Kind::Symbol, symbol, offset};
  }
  std::size_t end = 1;
  if (rest[0] == '"') {
    while (end < rest.size() && rest[end] != '"' && rest[end] != '\n') end += rest[end] == '\\' ? 2 : 1;
    if (end >= rest.size() || rest[end] != '"') source.fail_at(offset, "this string has no closing quote");
    return {Token::Kind::String, rest.substr(0, end + 1), offset};
  }
  if (!is_word_letter(rest[0])) source.fail_at(offset, "this character is not part of Loop IR");
  const bool is_number = is_digit(rest[0]) || rest[0] == '.';
  const auto is_exponent_sign = [&] { return (rest[end] == '-' || rest[end] == '+') && (rest[end - 1] | ' ') == 'e'; };
  while (end < rest.size() && (is_word_letter(rest[end]) || (is_number && is_exponent_sign()))) ++end;
  return {is_number ? Token::Kind::Number : Token::Kind::Word, rest.substr(0, end), offset};
}

}  // namespace

bool is_word_letter(char letter) {
  return is_digit(letter) || (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') || letter == '_' ||
         letter == '.';
}

Lexer::Lexer(const SourceText& source) : source_(&source), token_(scan(source, 0)) {}

Token Lexer::next() { return std::exchange(token_, scan(*source_, token_.offset + token_.text.size())); }

bool Lexer::accept(std::string_view text) {
  if (!at(text)) return false;
  next();
  return true;
}

void Lexer::expect(std::string_view text) {
  if (!accept(text)) fail_expected(solbound::text("'{}'", text));
}

Token Lexer::word(std::string_view what) {
  if (token_.kind != Token::Kind::Word) fail_expected(what);
  return next();
}

std::string Lexer::string(std::string_view what) {
  if (token_.kind != Token::Kind::String) fail_expected(what);
  const std::string_view written = next().text;
  std::string value;
  for (std::size_t k = 1; k + 1 < written.size(); ++k) {
    const bool escaped = written[k] == '\\';
    if (escaped) ++k;
    value += escaped && written[k] == 'n' ? '\n' : written[k];
  }
  return value;
}

void Lexer::fail_at(const Token& token, const std::string& message) const { source_->fail_at(token.offset, message); }

void Lexer::fail_expected(std::string_view what) const {
  if (token_.kind == Token::Kind::End) fail_at(token_, text("expected {}, but the file ends here", what));
  fail_at(token_, text("expected {}, found '{:.40}'", what, token_.text));
}

std::string quoted(std::string_view text) {
  std::string written = "\"";
  for (const char letter : text) {
    if (letter == '"' || letter == '\\' || letter == '\n') written += '\\';
    written += letter == '\n' ? 'n' : letter;
  }
  return written + '"';
}

}  // namespace solbound
