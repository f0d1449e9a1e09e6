#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "solbound/hardware/device.h"

namespace solbound {

/// How the lanes of a register are read.
enum class LaneType : std::uint8_t { I8, I16, I32, F16, Bf16, F32, F64 };

/// What an arithmetic kernel loads into its registers, and where it stores its sums.
struct alignas(64) RegisterImage {
  std::array<std::byte, 64> a{};
  std::array<std::byte, 64> b{};
  std::array<std::byte, 6144> sums{};
};

/// A loop on registers alone. In each round it does `sum += a * b` in `macs` lanes and `sum += a` in `adds` lanes.
struct ArithmeticKernel {
  std::string name;
  void (*run)(std::int64_t rounds, RegisterImage& image);
  LaneType operands;
  LaneType sums;
  int macs;
  int adds = 0;
  /// Whether it runs on a unit that can do nothing but matrix products.
  bool is_matrix_only = false;

  Format format() const;
};

/// A unit that the processor has and that no kernel uses.
struct UnmeasuredUnit {
  std::string name;
  std::vector<Format> formats;
};

struct ProcessorKernels {
  std::vector<ArithmeticKernel> kernels;
  std::vector<UnmeasuredUnit> unmeasured;
};

/// Those that this processor can run.
ProcessorKernels arithmetic_kernels();
/// Each is empty on the other's processors.
ProcessorKernels x86_kernels();
ProcessorKernels arm_kernels();

/// Every lane of `a` and of `b` set to a small whole number.
RegisterImage filled_registers(LaneType type, int a, int b);
/// Runs a kernel from sums of zero, and adds up its sums.
double kernel_total(const ArithmeticKernel& kernel, std::int64_t rounds, int a, int b);

/// One pass over four spans of `words` words, which start `stride` words apart. Spans start on multiples
/// of 64 bytes, and `words` is a multiple of 32.
struct MemoryKernel {
  enum class Kind : std::uint8_t {
    /// Returns the sum of all words.
    Read,
    /// Sets every byte to one.
    Write,
    /// Copies the first span to the second, and the third to the fourth.
    Copy,
    /// Adds one to every word, and so moves it twice.
    Update,
  };
  std::string name;
  Kind kind;
  std::uint64_t (*run)(std::uint64_t* first, std::size_t words, std::size_t stride);
  bool bypasses_caches = false;

  std::size_t bytes_moved(std::size_t words) const { return words * 4 * 8 * (kind == Kind::Update ? 2 : 1); }
};

/// With the widest vectors that this processor has.
std::vector<MemoryKernel> memory_kernels();

}  // namespace solbound
