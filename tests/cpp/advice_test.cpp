#include "solbound/diagnose/advice/advice.h"

#include <gtest/gtest.h>

#include "round_numbers.h"

namespace solbound::testing {
namespace {

Advice advice_on(const Workload& workload, Seconds launch = {}) {
  return advise(workload, round_device(), {.launch = launch, .least = 0}).advice;
}

/// Before and after, in nanoseconds, of each opportunity with this kind or option.
std::vector<std::pair<Int, Int>> nanoseconds(const Advice& advice, const std::string& kind) {
  std::vector<std::pair<Int, Int>> found;
  for (const Opportunity& each : advice.opportunities) {
    if (each.kind == kind || each.option == kind)
      found.emplace_back(std::llround(each.before.count() * 1e9), std::llround(each.after.count() * 1e9));
  }
  return found;
}

/// Each of its three kernels moves 8,000 bytes.
Workload pointwise_chain() {
  return Workload(parse_program(R"(
    input x: f32[1000]  temp a, b: f32[1000]  output y: f32[1000]
    kernel twice { for i < 1000: a[i] = x[i] * 2 }
    kernel shift { for i < 1000: b[i] = a[i] + 1 }
    kernel clip { for i < 1000: y[i] = relu(b[i]) })"));
}

TEST(Advice, AFusedChainMovesOnlyItsEnds) {
  const Advice advice = advice_on(pointwise_chain());
  EXPECT_EQ(nanoseconds(advice, "pointwise_chain"), (std::vector<std::pair<Int, Int>>{{24'000, 8'000}}));
  EXPECT_EQ(advice.stop, "");
}

TEST(Advice, SlowLaunchesDecideTheTime) {
  // Three launches of 1 ms, of which fusion spares two.
  const Advice advice = advice_on(pointwise_chain(), Seconds(1e-3));
  EXPECT_NEAR(advice.time.count(), 3e-3, 1e-5);
  const auto fusion = std::ranges::find(advice.opportunities, "pointwise_chain", &Opportunity::kind);
  ASSERT_NE(fusion, advice.opportunities.end());
  EXPECT_NEAR(fusion->saving.count(), 2e-3, 1e-5);
}

TEST(Advice, AKernelAtItsLimitGainsOnlyFromOtherTypes) {
  const Advice advice = advice_on(round_layer(1));
  EXPECT_NE(advice.stop, "");
  // A byte for each weight, and a 16-bit scale for each of 1,000 channels.
  EXPECT_EQ(nanoseconds(advice, "--weights int8"), (std::vector<std::pair<Int, Int>>{{2'004'000, 1'006'000}}));
}

}  // namespace
}  // namespace solbound::testing
