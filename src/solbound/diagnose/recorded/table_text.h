#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

namespace solbound::recorded {

/// Removes the text up to a separator, and the separator.
inline std::string_view take_until(std::string_view& rest, std::string_view separators) {
  const std::string_view head = rest.substr(0, rest.find_first_of(separators));
  rest.remove_prefix(std::min(head.size() + 1, rest.size()));
  return head;
}

inline std::vector<std::string_view> words_of(std::string_view rest) {
  std::vector<std::string_view> words;
  while (!rest.empty()) words.push_back(take_until(rest, " \n"));
  std::erase(words, "");
  return words;
}

}  // namespace solbound::recorded
