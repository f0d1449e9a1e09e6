#include "mutation.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdint>
#include <cstdlib>
#include <string_view>
#include <vector>

namespace solbound::fuzzing {
namespace {

constexpr std::array edge_numbers{"-1",
                                  "-2",
                                  "17",
                                  "65536",
                                  "2147483647",
                                  "4294967296",
                                  "1099511627776",
                                  "72057594037927936",
                                  "-72057594037927936",
                                  "4611686018427387904",
                                  "9223372036854775807",
                                  "-9223372036854775808",
                                  "0.5",
                                  "1e300",
                                  "1e-300"};
constexpr std::array plain_values{"null", "true", "false", "[]", "[1]", "[0, 0]", "0", "1", "\"\""};

struct Value {
  std::size_t start;
  std::size_t size;
  /// '0' for a number, 'a' for a word, else the first character.
  char kind;
};

/// JSON's keys are left out.
std::vector<Value> find_values(std::string_view text) {
  std::vector<Value> values;
  std::vector<std::size_t> open;
  for (std::size_t at = 0, end = 1; at < text.size(); at = end++) {
    const auto is_letter = [&](std::size_t k) {
      return k < text.size() && (std::isalnum(static_cast<unsigned char>(text[k])) != 0 || text[k] == '_');
    };
    const char first = text[at];
    if (first == '[' || first == '{' || first == '(') {
      open.push_back(at);
    } else if ((first == ']' || first == '}' || first == ')') && !open.empty()) {
      values.push_back({open.back(), end - open.back(), text[open.back()]});
      open.pop_back();
    } else if (first == '"') {
      end = std::min(text.find('"', end), text.size() - 1) + 1;
      if (!text.substr(end).starts_with(':')) values.push_back({at, end - at, first});
    } else if (is_letter(at) || (first == '-' && is_letter(end))) {
      while (is_letter(end) || text.substr(end).starts_with('.')) ++end;
      values.push_back({at, end - at, first <= '9' ? '0' : 'a'});
    }
  }
  return values;
}

}  // namespace

std::string mutated(std::string text, std::minstd_rand& random) {
  const std::vector<Value> values = find_values(text);
  if (values.empty()) return text;
  const auto any_of = [&](const auto& choices) { return choices[random() % choices.size()]; };
  const Value value = any_of(values);
  const std::string written = text.substr(value.start, value.size);
  const auto replaced = [&](const std::string& other) { return text.replace(value.start, value.size, other); };
  const auto choice = random() % 12;
  if (choice == 0) return replaced(any_of(plain_values));
  if (choice == 1) return replaced(written + "," + written);
  if (choice == 2) return text.erase(value.start, value.size + (text[value.start + value.size] == ',' ? 1 : 0));
  if (choice < 10 && value.kind == '0') {
    if (choice < 5) return replaced(any_of(edge_numbers));
    const std::int64_t near = choice < 7 ? 2 : std::strtoll(written.substr(0, 18).c_str(), nullptr, 10);
    return replaced(std::to_string(near + static_cast<std::int64_t>(random() % 5) - 2));
  }
  // A string can hold numbers too, as a trace's arguments and a definition's loops do.
  if (choice < 8 && value.kind == '"' && value.size > 2)
    return replaced('"' + mutated(written.substr(1, value.size - 2), random) + '"');
  Value other = any_of(values);
  while (other.kind != value.kind) other = any_of(values);
  return replaced(text.substr(other.start, other.size));
}

}  // namespace solbound::fuzzing
