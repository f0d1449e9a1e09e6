#pragma once

#include <cstdint>
#include <string_view>

namespace solbound {

enum class Dimension : std::uint8_t { Size, Bandwidth, Rate, Frequency, Power, Count };

/// Reads a positive figure as people type it ("3.35 TB/s", "80GiB", "989 TFLOPS") into bytes, bytes a second,
/// operations a second, hertz or watts.
double parse_figure(std::string_view written, Dimension dimension);

/// An on-chip capacity, from 64 bytes to 1 PiB.
double parse_capacity(std::string_view written);

}  // namespace solbound
