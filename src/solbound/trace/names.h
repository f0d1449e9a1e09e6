#pragma once

#include <string>
#include <string_view>

namespace solbound {

/// The same text with U+FFFD for every byte that is not UTF-8.
std::string valid_utf8(std::string_view bytes);
/// Whether `name` holds `word`, which is in lower case, in any case.
bool mentions(std::string_view name, std::string_view word);
bool is_collective_name(std::string_view kernel);

}  // namespace solbound
