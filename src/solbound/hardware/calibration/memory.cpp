#include <cstring>

#include "solbound/hardware/calibration/kernels.h"

namespace solbound {
namespace {

using Access = MemoryKernel::Kind;
constexpr std::uint64_t bytes_of_one = 0x0101010101010101;

using Words2 [[gnu::vector_size(16), gnu::may_alias]] = std::uint64_t;

/// Which of the two orders is faster depends on the prefetchers.
enum class SpanOrder : std::uint8_t { Together, InTurn };

/// Inlined into a function that is compiled for the instructions of `Vector`.
template <class Vector, Access Does, SpanOrder Order>
[[gnu::always_inline]] inline std::uint64_t sweep_spans(std::uint64_t* first, std::size_t words, std::size_t stride) {
  constexpr std::size_t lanes = sizeof(Vector) / 8;
  constexpr bool in_turn = Order == SpanOrder::InTurn;
  const std::size_t apart = in_turn ? lanes : stride;
  Vector even{};
  Vector odd{};
  for (std::size_t span = 0; span < (in_turn ? 4 : 1); ++span) {
    std::uint64_t* const end = first + span * stride + words;
    for (std::uint64_t* at = end - words; at < end; at += in_turn ? 4 * lanes : lanes) {
      const auto place = [&](std::size_t k) { return static_cast<void*>(at + k * apart); };
      Vector& a = *static_cast<Vector*>(place(0));
      Vector& b = *static_cast<Vector*>(place(1));
      Vector& c = *static_cast<Vector*>(place(2));
      Vector& d = *static_cast<Vector*>(place(3));
      if constexpr (Does == Access::Read) even += a + b, odd += c + d;
      if constexpr (Does == Access::Write) a = b = c = d = Vector{} + bytes_of_one;
      if constexpr (Does == Access::Copy) b = a, d = c;
      if constexpr (Does == Access::Update) a += 1, b += 1, c += 1, d += 1;
    }
  }
  std::uint64_t sum = 0;
  for (std::size_t lane = 0; lane < lanes; ++lane) sum += even[lane] + odd[lane];
  return sum;
}

// `store` writes a vector past the caches, which spares the read that an ordinary store starts with.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types, attributes and assembly.
#define MEMORY_SWEEPS(Name, Vector, attribute, store, constraint, fence)                                 \
  struct Name {                                                                                          \
    template <Access Does, SpanOrder Order>                                                              \
    attribute static std::uint64_t cached(std::uint64_t* first, std::size_t words, std::size_t stride) { \
      return sweep_spans<Vector, Does, Order>(first, words, stride);                                     \
    }                                                                                                    \
    template <Access Does>                                                                               \
    attribute static std::uint64_t direct(std::uint64_t* first, std::size_t words, std::size_t stride) { \
      constexpr bool copies = Does == Access::Copy;                                                      \
      for (std::size_t span = copies ? 1 : 0; span < 4; span += copies ? 2 : 1) {                        \
        auto* to = reinterpret_cast<Vector*>(first + span * stride);                                     \
        const auto* from = reinterpret_cast<Vector*>(first + (copies ? span - 1 : span) * stride);       \
        for (std::size_t k = 0; k < words * 8 / sizeof(Vector); ++k) {                                   \
          const Vector value = copies ? from[k] : Vector{} + bytes_of_one;                               \
          asm volatile(store : : "r"(to + k), constraint(value) : "memory");                             \
        }                                                                                                \
      }                                                                                                  \
      asm volatile(fence : : : "memory");                                                                \
      return 0;                                                                                          \
    }                                                                                                    \
  }
// NOLINTEND(bugprone-macro-parentheses)

#ifdef __x86_64__
using Words4 [[gnu::vector_size(32), gnu::may_alias]] = std::uint64_t;
using Words8 [[gnu::vector_size(64), gnu::may_alias]] = std::uint64_t;
MEMORY_SWEEPS(PlainSweeps, Words2, , "movntdq %1, (%0)", "x", "sfence");
MEMORY_SWEEPS(Avx2Sweeps, Words4, [[gnu::target("avx2")]], "vmovntdq %1, (%0)", "x", "sfence");
MEMORY_SWEEPS(Avx512Sweeps, Words8, [[gnu::target("avx512f")]], "vmovntdq %1, (%0)", "v", "sfence");
#else
// Arm's cores notice a stream of stores by themselves.
struct PlainSweeps {
  template <Access Does, SpanOrder Order>
  static std::uint64_t cached(std::uint64_t* first, std::size_t words, std::size_t stride) {
    return sweep_spans<Words2, Does, Order>(first, words, stride);
  }
};
#endif

std::uint64_t library_fill(std::uint64_t* first, std::size_t words, std::size_t stride) {
  for (std::size_t span = 0; span < 4; ++span) std::memset(first + span * stride, 1, words * 8);
  return 0;
}

std::uint64_t library_copy(std::uint64_t* first, std::size_t words, std::size_t stride) {
  for (std::size_t span = 0; span < 4; span += 2)
    std::memcpy(first + (span + 1) * stride, first + span * stride, words * 8);
  return 0;
}

template <class Sweeps>
std::vector<MemoryKernel> kernels_of() {
  using enum MemoryKernel::Kind;
  using enum SpanOrder;
  return {
      {"read", Read, Sweeps::template cached<Read, InTurn>},
      {"read, four streams", Read, Sweeps::template cached<Read, Together>},
      {"write, four streams", Write, Sweeps::template cached<Write, Together>},
      {"copy, two streams", Copy, Sweeps::template cached<Copy, Together>},
      {"update in place", Update, Sweeps::template cached<Update, InTurn>},
      {"update in place, four streams", Update, Sweeps::template cached<Update, Together>},
      {"memset", Write, library_fill},
      {"memcpy", Copy, library_copy},
#ifdef __x86_64__
      {"non-temporal write", Write, Sweeps::template direct<Write>, true},
      {"non-temporal copy", Copy, Sweeps::template direct<Copy>, true},
#endif
  };
}

}  // namespace

std::vector<MemoryKernel> memory_kernels() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return kernels_of<Avx512Sweeps>();
  if (__builtin_cpu_supports("avx2")) return kernels_of<Avx2Sweeps>();
#endif
  return kernels_of<PlainSweeps>();
}

}  // namespace solbound
