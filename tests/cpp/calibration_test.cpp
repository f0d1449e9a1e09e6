#include <gtest/gtest.h>

#include <numeric>

#include "solbound/hardware/calibration/trials.h"

namespace solbound {
namespace {

TEST(Calibration, ArithmeticKernelsDoWhatTheyCount) {
  for (const ArithmeticKernel& kernel : arithmetic_kernels().kernels) {
    EXPECT_EQ(kernel_total(kernel, 5, 2, 3), 5 * (6 * kernel.macs + 2 * kernel.adds)) << kernel.name;
    EXPECT_EQ(kernel_total(kernel, 3, 1, 0), 3 * kernel.adds) << kernel.name;
  }
}

TEST(Calibration, MemoryKernelsTouchEachWordOfTheirSpansAndNoOther) {
  using enum MemoryKernel::Kind;
  constexpr std::size_t words = 64;
  constexpr std::size_t stride = 72;
  for (const MemoryKernel& kernel : memory_kernels()) {
    alignas(64) std::array<std::uint64_t, 4 * stride> data{};
    std::iota(data.begin(), data.end(), 0);
    auto expected = data;
    std::uint64_t sum = 0;
    for (std::size_t k = 0; k < data.size(); ++k) {
      if (k % stride >= words) continue;
      if (kernel.kind == Read) sum += k;
      if (kernel.kind == Write) expected[k] = 0x0101010101010101;
      if (kernel.kind == Copy && k / stride % 2 == 1) expected[k] = k - stride;
      if (kernel.kind == Update) expected[k] = k + 1;
    }
    EXPECT_EQ(kernel.run(data.data(), words, stride), sum) << kernel.name;
    EXPECT_EQ(data, expected) << kernel.name;
  }
}

TEST(Calibration, ThreadsThatTakeTurnsAreNotAddedUp) {
  std::vector<ThreadTrials> threads(2, ThreadTrials(2));
  threads[0].add(0, trial_seconds, 10);
  threads[1].add(trial_seconds, 2 * trial_seconds, 30);
  const MeasuredRate rate = best_trial(threads);
  EXPECT_DOUBLE_EQ(rate.together, 30 / trial_seconds);
  EXPECT_DOUBLE_EQ(rate.apart, 40 / trial_seconds);
  EXPECT_EQ(rate.undisturbed, 0);
}

}  // namespace
}  // namespace solbound
