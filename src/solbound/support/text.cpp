// The one file that compiles fmt itself; the others see only its light front header.
#define FMT_HEADER_ONLY
#include "solbound/support/text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <utility>

namespace solbound {
namespace {

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t k = 1; k < row.size(); ++k) {
      const std::size_t best = std::min({row[k] + 1, row[k - 1] + 1, diagonal + (letter == b[k - 1] ? 0 : 1)});
      diagonal = std::exchange(row[k], best);
    }
  }
  return row.back();
}

}  // namespace

std::string format_erased(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

std::string joined(const std::vector<std::string>& items, std::string_view separator) {
  return fmt::format("{}", fmt::join(items, separator));
}

std::string shape_text(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

std::string in_lower_case(std::string_view word) {
  std::string lower(word);
  for (char& letter : lower) letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  return lower;
}

std::string_view trimmed(std::string_view word, std::string_view margin) {
  const std::size_t first = word.find_first_not_of(margin);
  return first == std::string_view::npos ? "" : word.substr(first, word.find_last_not_of(margin) + 1 - first);
}

std::string suggestion(std::string_view word, const std::vector<std::string>& candidates) {
  std::string hint;
  std::size_t nearest = (word.size() / 3) + 2;
  for (const std::string& candidate : candidates) {
    const std::size_t distance = edit_distance(word.substr(0, 100), std::string_view(candidate).substr(0, 200));
    if (distance >= nearest || distance >= word.size()) continue;
    nearest = distance;
    hint = fmt::format("; did you mean '{}'?", candidate);
  }
  return hint;
}

}  // namespace solbound
