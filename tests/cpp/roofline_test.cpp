#include <gtest/gtest.h>

#include "round_numbers.h"
#include "solbound/bounds/credits.h"

namespace solbound::testing {
namespace {

TEST(Roofline, AWarmChipSparesItsCapacityOfReadsAndOfWrites) {
  const Cost cost{.read = {3'000'000}, .written = {500'000}};
  const Roofline best = Roofline::best_case(round_device(), Fp32Policy::Tf32);
  EXPECT_DOUBLE_EQ(best(cost).time.count(), 2e-3);
  EXPECT_EQ(best(cost).bytes().value, 2'000'000);
  EXPECT_DOUBLE_EQ(best.cold()(cost).time.count(), 3.5e-3);
  EXPECT_DOUBLE_EQ(Roofline(round_device(), Fp32Policy::Tf32)(cost).time.count(), 3.5e-3);
}

TEST(Roofline, AChipOfUnknownCapacityHoldsAllIfWarmAndNothingIfCold) {
  const Device unstated =
      read_device(R"({"memory": {"bandwidth": "1 GB/s"}, "peak": {"matrix": {"bf16": "1 GFLOP/s"}}})");
  const Roofline best = Roofline::best_case(unstated, Fp32Policy::Tf32);
  EXPECT_EQ(best.beyond_chip(5e9).value, 0);
  EXPECT_EQ(best.cold().beyond_chip(5e9).value, 5'000'000'000);
}

TEST(Roofline, BothSumsOverPassesFollowAChangeOfBottleneck) {
  // Pass k moves bytes for 50 us and computes for k us: 51 passes of 50, then 51 + ... + 100.
  const Cost first{.read = {50'000}};
  Cost last = first;
  last.work.add({Work::Kind::Product, DType::BF16, 10'000'000});
  const Roofline roofline(round_device(), Fp32Policy::Tf32);
  EXPECT_NEAR(sum_over_passes(roofline, first, last, 101).time.count(), 6325e-6, 1e-12);
  EXPECT_NEAR(time_over_passes(roofline, first, last, 101).count(), 6325e-6, 1e-12);
}

TEST(Credits, EachIsTakenAloneAndLast) {
  // Memory takes 10 s, or 4 s if warm. Arithmetic takes 8 s, or 5 s at the highest clock.
  const std::vector<Credit> credits = find_credits([](Allowances allowed) {
    return Seconds(std::max(allowed.has(CreditKind::WarmChip) ? 4 : 10, allowed.has(CreditKind::HighestClock) ? 5 : 8));
  });
  ASSERT_EQ(credits.size(), 2);
  EXPECT_EQ(std::tuple(credits[0].kind, credits[0].saves_alone.count(), credits[0].saves_last.count()),
            std::tuple(CreditKind::WarmChip, 2, 5));
  EXPECT_EQ(std::tuple(credits[1].kind, credits[1].saves_alone.count(), credits[1].saves_last.count()),
            std::tuple(CreditKind::HighestClock, 0, 3));
}

}  // namespace
}  // namespace solbound::testing
