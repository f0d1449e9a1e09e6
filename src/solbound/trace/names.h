#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "solbound/trace/trace.h"

namespace solbound {

/// The same text with U+FFFD for every byte that is not UTF-8.
std::string valid_utf8(std::string_view bytes);
/// Whether `name` holds `word`, which is in lower case, in any case.
bool mentions(std::string_view name, std::string_view word);
bool mentions_any(std::string_view name, std::initializer_list<std::string_view> words);
/// Of the Triton kernels that torch.compile writes, which are named after the operators that they stand for.
bool is_inductor_kernel(std::string_view name);
bool is_collective_name(std::string_view kernel);
/// The direction in a copy's name, like "Memcpy HtoD (Pageable -> Device)" or "MEMORY_COPY_DEVICE_TO_HOST".
/// Within the device if it has none.
DeviceEvent::Kind copy_kind(std::string_view name);

}  // namespace solbound
