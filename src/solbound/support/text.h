#pragma once

// Private to the library: public headers stay free of fmt.
#include <fmt/base.h>

#include <string>
#include <string_view>
#include <vector>

#include "solbound/support/error.h"
#include "solbound/support/integer.h"

namespace solbound {

std::string format_erased(fmt::string_view pattern, fmt::format_args arguments);

template <class... Args>
std::string text(fmt::format_string<Args...> pattern, const Args&... arguments) {
  return format_erased(pattern.str, fmt::make_format_args(arguments...));
}

template <class Error = InputError, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> pattern, const Args&... arguments) {
  throw Error(format_erased(pattern.str, fmt::make_format_args(arguments...)));
}

std::string joined(const std::vector<std::string>& items, std::string_view separator = ", ");
std::string shape_text(const Shape& shape);
/// Only the letters of ASCII change.
std::string in_lower_case(std::string_view word);
/// Without any of the `margin` characters at either end.
std::string_view trimmed(std::string_view word, std::string_view margin = " \t");
/// "; did you mean 'x'?" for the nearest candidate, or nothing when none is near.
std::string suggestion(std::string_view word, const std::vector<std::string>& candidates);

}  // namespace solbound
