#include "solbound/trace/names.h"

#include <algorithm>
#include <array>

namespace solbound {
namespace {

/// The length of the character that `bytes` starts with, or zero if it is none.
std::size_t character_length(std::string_view bytes) {
  const auto first = static_cast<unsigned char>(bytes[0]);
  if (first < 0x80) return 1;
  if (first < 0xC2 || first > 0xF4) return 0;
  const std::size_t length = 2 + std::size_t{first >= 0xE0} + std::size_t{first >= 0xF0};
  if (bytes.size() < length) return 0;
  unsigned code = first & (0x7FU >> length);
  for (const char byte : bytes.substr(1, length - 1)) {
    if ((byte & 0xC0) != 0x80) return 0;
    code = code << 6 | (byte & 0x3F);
  }
  constexpr std::array<unsigned, 5> least{0, 0, 0x80, 0x800, 0x10000};
  return code < least[length] || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF) ? 0 : length;
}

}  // namespace

std::string valid_utf8(std::string_view bytes) {
  std::string valid;
  valid.reserve(bytes.size());
  while (!bytes.empty()) {
    const std::size_t length = character_length(bytes);
    valid += length > 0 ? bytes.substr(0, length) : "\xEF\xBF\xBD";
    bytes.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return valid;
}

bool mentions(std::string_view name, std::string_view word) {
  const auto matches = [](char letter, char lower) {
    return (letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter) == lower;
  };
  return std::search(name.begin(), name.end(), word.begin(), word.end(), matches) != name.end();
}

bool mentions_any(std::string_view name, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](std::string_view word) { return mentions(name, word); });
}

bool is_inductor_kernel(std::string_view name) {
  constexpr std::array families{"triton_poi_", "triton_red_", "triton_per_", "triton_tem_", "triton_for_"};
  return std::ranges::any_of(families, [&](const char* family) { return name.starts_with(family); });
}

bool is_collective_name(std::string_view kernel) {
  if (is_inductor_kernel(kernel)) return false;
  // The libraries' names must start a word: "FuncClamp" holds "nccl" too.
  for (const std::string_view library : {"nccl", "rccl", "msccl", "nvshmem"}) {
    if (kernel.find(library) != std::string_view::npos) return true;
  }
  return mentions_any(kernel, {"allreduce", "all_reduce", "all-reduce", "allgather", "all_gather", "all-gather",
                               "reducescatter", "reduce_scatter", "reduce-scatter", "alltoall", "all_to_all",
                               "all-to-all", "collective-permute", "cross_device_reduce"});
}

DeviceEvent::Kind copy_kind(std::string_view name) {
  using enum DeviceEvent::Kind;
  if (mentions_any(name, {"htod", "htoa", "h2d", "host_to_device", "hosttodevice"})) return CopyIn;
  if (mentions_any(name, {"dtoh", "atoh", "d2h", "device_to_host", "devicetohost"})) return CopyOut;
  return mentions_any(name, {"ptop", "p2p", "peer"}) ? CopyBetween : CopyWithin;
}

}  // namespace solbound
