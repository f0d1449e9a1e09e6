// The loops are assembly, so that no compiler or optimisation level changes what is counted.
#include "solbound/hardware/calibration/kernels.h"

#if defined(__x86_64__) && defined(__GNUC__)
#include <cpuid.h>
#ifdef __linux__
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace solbound {
namespace {

// Registers 14 and 15 hold a and b, and the others sums. 13 is scratch where a product takes two instructions.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are pieces of assembly.
// clang-format off
#define X86_ALL "0,1,2,3,4,5,6,7,8,9,10,11,12,13"
#define X86_BUT_SCRATCH "0,1,2,3,4,5,6,7,8,9,10,11,12"
#define X86_EACH(registers, code) ".irp r," registers "\n" code "\n.endr\n"
#define X86_LOOP(move, v, stored, body, end)                                                                      \
  [](std::int64_t rounds, RegisterImage& image) {                                                                 \
    asm volatile(move " (%1), %%" v "14\n" move " 64(%1), %%" v "15\n"                                            \
                 X86_EACH(X86_ALL, move " 128+64*\\r(%1), %%" v "\\r")                                            \
                 ".p2align 5\n1:\n" body "dec %0\njnz 1b\n"                                                       \
                 X86_EACH(stored, move " %%" v "\\r, 128+64*\\r(%1)") end                                         \
                 : "+r"(rounds) : "r"(&image)                                                                     \
                 : "cc", "memory", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8",        \
                   "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");                                 \
  }
#define X86_AVX(v, stored, body) X86_LOOP("vmovups", v, stored, body, "vzeroupper")
#define X86_MAC(op, v) op " %%" v "15, %%" v "14, %%" v "\\r"
#define X86_ADD(op, v) op " %%" v "14, %%" v "\\r, %%" v "\\r"

// 13 products a round, in two instructions each.
#define X86_SSE_PAIRS(multiply, add)                                                                              \
  X86_LOOP("movups", "xmm", X86_BUT_SCRATCH,                                                                      \
           X86_EACH(X86_BUT_SCRATCH, "movaps %%xmm14, %%xmm13\n" multiply " %%xmm15, %%xmm13\n"                   \
                                     add " %%xmm13, %%xmm\\r"), "")
#define X86_PAIRS(multiply, add, v)                                                                               \
  X86_AVX(v, X86_BUT_SCRATCH, X86_EACH(X86_BUT_SCRATCH, multiply " %%" v "15, %%" v "14, %%" v "13\n"             \
                                                        add " %%" v "13, %%" v "\\r, %%" v "\\r"))
// 14 instructions a round.
#define X86_MACS(op, v) X86_AVX(v, X86_ALL, X86_EACH(X86_ALL, X86_MAC(op, v)))
#define X86_ADDS(op, v) X86_AVX(v, X86_ALL, X86_EACH(X86_ALL, X86_ADD(op, v)))
// 24 multiply-adds, with 12 or 24 additions for processors that have one or two pipes for those alone.
#define X86_8_MACS(t, v) X86_EACH("0,1,2,3,4,5,6,7", X86_MAC("vfmadd231" t, v))
#define X86_6_ADDS(t, v) X86_EACH("8,9,10,11,12,13", X86_ADD("vadd" t, v))
#define X86_MIX(t, v) X86_8_MACS(t, v) X86_6_ADDS(t, v) X86_8_MACS(t, v) X86_6_ADDS(t, v) X86_8_MACS(t, v)
#define X86_FLOATS(set, t, v, type, lanes)                                                                        \
  ArithmeticKernel{set " FMA", X86_MACS("vfmadd231" t, v), type, type, 14 * (lanes)},                             \
  ArithmeticKernel{set " FMA and add, 2:1", X86_AVX(v, X86_ALL, X86_MIX(t, v)),                                   \
                   type, type, 24 * (lanes), 12 * (lanes)},                                                       \
  ArithmeticKernel{set " FMA and add, 1:1", X86_AVX(v, X86_ALL, X86_6_ADDS(t, v) X86_MIX(t, v) X86_6_ADDS(t, v)), \
                   type, type, 24 * (lanes), 24 * (lanes)}

// 6 products of tiles a round. With a stride of zero, every row of tiles 6 and 7 is a or b.
#define X86_TILES(product)                                                                                        \
  [](std::int64_t rounds, RegisterImage& image) {                                                                 \
    asm volatile("ldtilecfg %2\ntileloadd (%1,%3,1), %%tmm6\ntileloadd 64(%1,%3,1), %%tmm7\n"                     \
                 X86_EACH("0,1,2,3,4,5", "tilezero %%tmm\\r")                                                     \
                 "1:\n" X86_EACH("0,1,2,3,4,5", product) "dec %0\njnz 1b\n"                                       \
                 X86_EACH("0,1,2,3,4,5", "tilestored %%tmm\\r, 128+1024*\\r(%1,%4,1)") "tilerelease"              \
                 : "+&r"(rounds) : "r"(&image), "m"(full_tiles), "r"(std::int64_t{0}), "r"(std::int64_t{64})      \
                 : "cc", "memory");                                                                               \
  }
// clang-format on
// NOLINTEND(bugprone-macro-parentheses)

/// The operand of `ldtilecfg`: eight tiles of 16 rows of 64 bytes.
struct alignas(64) TileShapes {
  std::array<std::uint8_t, 16> palette{1};
  std::array<std::uint16_t, 16> row_bytes{64, 64, 64, 64, 64, 64, 64, 64};
  std::array<std::uint8_t, 16> rows{16, 16, 16, 16, 16, 16, 16, 16};
};
[[maybe_unused]] constexpr TileShapes full_tiles;

enum CpuidRegister : std::uint8_t { Eax, Ebx, Ecx, Edx };

bool has_cpuid_bit(unsigned leaf, unsigned subleaf, CpuidRegister where, int bit) {
  std::array<unsigned, 4> words{};
  return __get_cpuid_count(leaf, subleaf, &words[Eax], &words[Ebx], &words[Ecx], &words[Edx]) != 0 &&
         (words[where] >> bit & 1) != 0;
}

/// Linux hands the tile registers only to a process that asks.
[[maybe_unused]] bool may_use_tiles() {
#ifdef __linux__
  constexpr long request_permission = 0x1023;
  constexpr long tile_data = 18;
  return syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
#else
  return false;
#endif
}

}  // namespace

ProcessorKernels x86_kernels() {
  using enum LaneType;
  ProcessorKernels found;
  const auto add = [&](bool is_present, std::initializer_list<ArithmeticKernel> kernels) {
    if (is_present) found.kernels.insert(found.kernels.end(), kernels);
  };
  // These also ask whether the operating system saves the registers.
  const bool avx = __builtin_cpu_supports("avx");
  const bool avx2 = __builtin_cpu_supports("avx2");
  const bool fma = __builtin_cpu_supports("fma");
  const bool avx512 = __builtin_cpu_supports("avx512bw");
  const bool avx_vnni = avx2 && has_cpuid_bit(7, 1, Eax, 4);
  const bool avx512_bf16 = avx512 && has_cpuid_bit(7, 1, Eax, 5);
  const bool avx512_fp16 = avx512 && has_cpuid_bit(7, 0, Edx, 23);
  const bool amx = has_cpuid_bit(7, 0, Edx, 24);

  add(true, {{"SSE2", X86_SSE_PAIRS("mulps", "addps"), F32, F32, 13 * 4},
             {"SSE2", X86_SSE_PAIRS("mulpd", "addpd"), F64, F64, 13 * 2}});
  add(__builtin_cpu_supports("ssse3"), {{"SSSE3", X86_SSE_PAIRS("pmaddubsw", "paddw"), I8, I16, 13 * 16}});
  add(avx, {{"AVX", X86_PAIRS("vmulps", "vaddps", "ymm"), F32, F32, 13 * 8},
            {"AVX", X86_PAIRS("vmulpd", "vaddpd", "ymm"), F64, F64, 13 * 4}});
  add(fma, {X86_FLOATS("256-bit", "ps", "ymm", F32, 8), X86_FLOATS("256-bit", "pd", "ymm", F64, 4)});
  add(avx2, {{"AVX2", X86_PAIRS("vpmaddubsw", "vpaddw", "ymm"), I8, I16, 13 * 32},
             {"AVX2 add", X86_ADDS("vpaddb", "ymm"), I8, I8, 0, 14 * 32}});
  add(avx512, {X86_FLOATS("AVX-512", "ps", "zmm", F32, 16),
               X86_FLOATS("AVX-512", "pd", "zmm", F64, 8),
               {"AVX-512", X86_PAIRS("vpmaddubsw", "vpaddw", "zmm"), I8, I16, 13 * 64},
               {"AVX-512 add", X86_ADDS("vpaddb", "zmm"), I8, I8, 0, 14 * 64}});
  add(avx512 && has_cpuid_bit(7, 0, Ecx, 11), {{"AVX-512 VNNI", X86_MACS("vpdpbusd", "zmm"), I8, I32, 14 * 64}});

#if __GNUC__ >= 12 || __clang_major__ >= 14
  add(avx_vnni, {{"AVX VNNI", X86_MACS("%{vex%} vpdpbusd", "ymm"), I8, I32, 14 * 32}});
  add(avx512_bf16, {{"AVX-512 BF16", X86_MACS("vdpbf16ps", "zmm"), Bf16, F32, 14 * 32}});
  add(avx512_fp16, {X86_FLOATS("AVX-512", "ph", "zmm", F16, 32)});
  const bool tiles = amx && may_use_tiles();
  add(tiles && has_cpuid_bit(7, 0, Edx, 25),
      {{"AMX", X86_TILES("tdpbssd %%tmm7, %%tmm6, %%tmm\\r"), I8, I32, 6 * 16 * 16 * 64, 0, true}});
  add(tiles && has_cpuid_bit(7, 0, Edx, 22),
      {{"AMX", X86_TILES("tdpbf16ps %%tmm7, %%tmm6, %%tmm\\r"), Bf16, F32, 6 * 16 * 16 * 32, 0, true}});
  // The same with tdpfp16ps, which few assemblers know.
  add(tiles && has_cpuid_bit(7, 1, Eax, 21),
      {{"AMX", X86_TILES(".byte 0xc4, 0xe2, 0x43, 0x5c, 0xc6+8*\\r"), F16, F32, 6 * 16 * 16 * 32, 0, true}});
#else
  // The assemblers that come with older compilers lack these instructions.
  const bool tiles = false;
  if (avx_vnni) found.unmeasured.push_back({"AVX VNNI", {Format::Int8}});
  if (avx512_bf16) found.unmeasured.push_back({"AVX-512 BF16", {Format::Bf16}});
  if (avx512_fp16) found.unmeasured.push_back({"AVX-512 FP16", {Format::Fp16}});
#endif
  if (amx && !tiles) found.unmeasured.push_back({"AMX", {Format::Int8, Format::Fp16, Format::Bf16}});
  // Leaf 0x1e lists the later tile types (fp8, tf32), and leaf 0x24 the version of AVX10, whose second has bf16 FMA.
  if (amx && (has_cpuid_bit(0x1e, 1, Eax, 4) || has_cpuid_bit(0x1e, 1, Eax, 6)))
    found.unmeasured.push_back({"AMX for fp8 or tf32", {Format::Fp16, Format::Bf16, Format::Fp32}});
  if (has_cpuid_bit(7, 1, Edx, 19) && has_cpuid_bit(0x24, 0, Ebx, 1))
    found.unmeasured.push_back({"AVX10.2", {Format::Fp16, Format::Bf16}});
  return found;
}

}  // namespace solbound

#else

solbound::ProcessorKernels solbound::x86_kernels() { return {}; }

#endif
