// The loops are assembly, so that no compiler or optimisation level changes what is counted.
#include "solbound/hardware/calibration/kernels.h"

#if defined(__aarch64__) && defined(__GNUC__) && (defined(__linux__) || defined(__APPLE__))
#ifdef __APPLE__
#include <sys/sysctl.h>
#else
#include <sys/auxv.h>
#include <sys/prctl.h>
#endif

namespace solbound {
namespace {

// Registers 30 and 31 hold a and b, and 24 others sums: 24 instructions a round.
// clang-format off
#define ARM_EACH(code) ".irp r,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23\n" code "\n.endr\n"
#define ARM_LOOP(code)                                                                                            \
  [](std::int64_t rounds, RegisterImage& image) {                                                                 \
    asm volatile("ldr q30, [%1]\nldr q31, [%1, #64]\n" ARM_EACH("ldr q\\r, [%1, #(128+16*\\r)]")                  \
                 "1:\n" ARM_EACH(code) "subs %0, %0, #1\nb.ne 1b\n" ARM_EACH("str q\\r, [%1, #(128+16*\\r)]")     \
                 : "+&r"(rounds) : "r"(&image)                                                                    \
                 : "cc", "memory", "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v8", "v9", "v10", "v11",      \
                   "v12", "v13", "v14", "v15", "v16", "v17", "v18", "v19", "v20", "v21", "v22", "v23", "v30",     \
                   "v31");                                                                                        \
  }
#define ARM_MACS(op, lanes) ARM_LOOP(op " v\\r\\()." lanes ", v30." lanes ", v31." lanes)
// By its encoding, since assemblers differ in how an extension is turned on.
#define ARM_ENCODED(opcode) ARM_LOOP(".inst " #opcode " + (31 << 16) + (30 << 5) + \\r")
// clang-format on

/// By its name on macOS, and by its bit in one of Linux's two words of capabilities.
bool has_arm_feature([[maybe_unused]] const std::string& name, [[maybe_unused]] int word, [[maybe_unused]] int bit) {
#ifdef __APPLE__
  int value = 0;
  std::size_t size = sizeof value;
  return sysctlbyname(("hw.optional.arm.FEAT_" + name).c_str(), &value, &size, nullptr, 0) == 0 && value != 0;
#else
  return (getauxval(word == 1 ? AT_HWCAP : AT_HWCAP2) >> bit & 1) != 0;
#endif
}

}  // namespace

ProcessorKernels arm_kernels() {
  using enum LaneType;
  ProcessorKernels found;
  const auto add = [&](bool is_present, std::initializer_list<ArithmeticKernel> kernels) {
    if (is_present) found.kernels.insert(found.kernels.end(), kernels);
  };
  add(true, {{"NEON FMLA", ARM_MACS("fmla", "4s"), F32, F32, 24 * 4},
             {"NEON FMLA", ARM_MACS("fmla", "2d"), F64, F64, 24 * 2},
             {"NEON MLA", ARM_MACS("mla", "16b"), I8, I8, 24 * 16},
             {"NEON add", ARM_LOOP("add v\\r\\().16b, v\\r\\().16b, v30.16b"), I8, I8, 0, 24 * 16}});
  add(has_arm_feature("FP16", 1, 10), {{"NEON FMLA", ARM_ENCODED(0x4e400c00), F16, F16, 24 * 8}});
  add(has_arm_feature("DotProd", 1, 20), {{"NEON SDOT", ARM_ENCODED(0x4e809400), I8, I32, 24 * 16}});
  add(has_arm_feature("I8MM", 2, 13), {{"NEON SMMLA", ARM_ENCODED(0x4e80a400), I8, I32, 24 * 32, 0, true}});
  add(has_arm_feature("BF16", 2, 14), {{"NEON BFDOT", ARM_ENCODED(0x6e40fc00), Bf16, F32, 24 * 8},
                                       {"NEON BFMMLA", ARM_ENCODED(0x6e40ec00), Bf16, F32, 24 * 16, 0, true}});

  const std::vector<Format> all{Format::Int8, Format::Fp16, Format::Bf16, Format::Fp32, Format::Fp64};
#ifdef __APPLE__
  found.unmeasured.push_back({"Apple matrix unit", all});
#else
  constexpr int get_vector_length = 51;
  // SVE of 16 bytes runs on NEON's pipes at NEON's width.
  if (has_arm_feature("SVE", 1, 22) && (prctl(get_vector_length, 0, 0, 0, 0) & 0xffff) > 16)
    found.unmeasured.push_back({"SVE", all});
  if (has_arm_feature("SME", 2, 23)) found.unmeasured.push_back({"SME", all});
#endif
  return found;
}

}  // namespace solbound

#else

solbound::ProcessorKernels solbound::arm_kernels() { return {}; }

#endif
