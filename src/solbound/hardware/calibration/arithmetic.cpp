#include <bit>
#include <cmath>
#include <cstring>

#include "solbound/hardware/calibration/kernels.h"

namespace solbound {
namespace {

/// Positive normal numbers and zero, which is all that the kernels meet.
template <int FractionBits, int Bias>
struct ShortFloat {
  std::uint16_t bits = 0;

  ShortFloat() = default;
  explicit ShortFloat(int whole)
      : bits(whole == 0 ? 0
                        : (std::bit_cast<std::uint32_t>(static_cast<float>(whole)) >> (23 - FractionBits)) -
                              ((127 - Bias) << FractionBits)) {}
  explicit operator double() const {
    const int one = 1 << FractionBits;
    return bits == 0 ? 0 : std::ldexp(one + bits % one, bits / one - Bias - FractionBits);
  }
};

template <class Visitor>
auto with_lane(LaneType type, const Visitor& visit) {
  if (type == LaneType::I8) return visit(std::int8_t{});
  if (type == LaneType::I16) return visit(std::int16_t{});
  if (type == LaneType::I32) return visit(std::int32_t{});
  if (type == LaneType::F16) return visit(ShortFloat<10, 15>{});
  if (type == LaneType::Bf16) return visit(ShortFloat<7, 127>{});
  return type == LaneType::F32 ? visit(float{}) : visit(double{});
}

constexpr int portable_lanes = 32;

/// As fast as the compiler makes it, which is why the vector unit still counts as unmeasured.
template <class Real>
void portable_products(std::int64_t rounds, RegisterImage& image) {
  std::array<Real, portable_lanes> sums{};
  const volatile Real a = std::bit_cast<std::array<Real, 64 / sizeof(Real)>>(image.a)[0];
  const auto b = std::bit_cast<std::array<Real, 64 / sizeof(Real)>>(image.b);
  for (; rounds > 0; --rounds) {
    // A fresh read for each group of lanes, so that no product can be reused.
    for (std::size_t group = 0; group < sums.size(); group += b.size()) {
      const Real factor = a;
      for (std::size_t lane = 0; lane < b.size(); ++lane) sums[group + lane] += factor * b[lane];
    }
  }
  std::memcpy(image.sums.data(), sums.data(), sizeof sums);
}

}  // namespace

Format ArithmeticKernel::format() const {
  using enum Format;
  return std::array{Int8, Int8, Int8, Fp16, Bf16, Fp32, Fp64}[static_cast<std::size_t>(operands)];
}

ProcessorKernels arithmetic_kernels() {
  using enum Format;
  ProcessorKernels found = x86_kernels();
  if (found.kernels.empty()) found = arm_kernels();
  if (found.kernels.empty()) found.unmeasured.push_back({"vector unit", {Int8, Fp16, Bf16, Fp32, Fp64}});
  found.kernels.push_back({"portable C++", portable_products<float>, LaneType::F32, LaneType::F32, portable_lanes});
  found.kernels.push_back({"portable C++", portable_products<double>, LaneType::F64, LaneType::F64, portable_lanes});
  return found;
}

RegisterImage filled_registers(LaneType type, int a, int b) {
  return with_lane(type, [&]<class Lane>(Lane) {
    const auto filled = [](int value) {
      std::array<Lane, 64 / sizeof(Lane)> lanes{};
      lanes.fill(static_cast<Lane>(value));
      return std::bit_cast<std::array<std::byte, 64>>(lanes);
    };
    return RegisterImage{filled(a), filled(b)};
  });
}

double kernel_total(const ArithmeticKernel& kernel, std::int64_t rounds, int a, int b) {
  RegisterImage image = filled_registers(kernel.operands, a, b);
  kernel.run(rounds, image);
  return with_lane(kernel.sums, [&]<class Lane>(Lane) {
    double total = 0;
    for (const Lane lane : std::bit_cast<std::array<Lane, sizeof image.sums / sizeof(Lane)>>(image.sums))
      total += static_cast<double>(lane);
    return total;
  });
}

}  // namespace solbound
