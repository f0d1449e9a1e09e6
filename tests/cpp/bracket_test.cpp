// How the bounds lie to each other, at sizes that no simulation reaches.
#include "random_program.h"
#include "solbound/bounds/bounds.h"
#include "solbound/bounds/curve.h"
#include "solbound/bounds/proof/proof.h"
#include "solbound/bounds/schedule/search.h"
#include "solbound/ir/print.h"
#include "traffic_cases.h"

namespace solbound::testing {
namespace {

constexpr std::array themes{Theme::Chain,    Theme::LongLoop, Theme::Statistics,
                            Theme::Products, Theme::Phases,   Theme::Mixed};

/// The curve smooths its two ends, so they are taken from the proof and the search here. Counts the capacities at which
/// traffic is forced.
void check_bracket(const Pass& pass, Int least, Int ample, int& forcing) {
  Dataflow flow(*pass.lifted().program, pass.graph());
  const TrafficProof proof(flow, static_cast<double>(least));
  ScheduleSearch search(flow);
  const Bytes fused = pass.graph().cost.bytes();
  Int before = std::numeric_limits<Int>::max();
  Int attainable = 0;
  for (Int capacity = least; capacity < 4 * ample; capacity *= 4) {
    const Int proven = (fused + total(proof.forced(static_cast<double>(capacity)))).value;
    const std::optional<Schedule> schedule = search.find(static_cast<double>(capacity));
    ASSERT_TRUE(schedule.has_value()) << capacity;
    attainable = schedule.value_or(Schedule{}).bytes.value;
    ASSERT_LE(proven, attainable) << capacity;
    ASSERT_LE(proven, before) << capacity;
    before = proven;
    forcing += int{proven > fused.value};
  }
  ASSERT_EQ(before, fused.value);
  ASSERT_EQ(attainable, fused.value);
}

TEST(Bracket, ClosesOnTheFusedBytesAsCapacityGrows) {
  for (const Theme theme : themes) {
    int forcing = 0;
    for_each_network({theme, 1000, 8},
                     [&](const Pass& pass, unsigned) { check_bracket(pass, 256, Int{1} << 34, forcing); });
    EXPECT_GE(forcing, 6);
  }
}

TEST(Bracket, HoldsForIrregularPrograms) {
  int forcing = 0;
  for (unsigned seed = 0; seed < 300 && !HasFatalFailure(); ++seed) {
    const Pass pass(RandomProgram(seed).finish());
    SCOPED_TRACE(print_program(pass.program()));
    check_bracket(pass, 32, 4096, forcing);
  }
}

TEST(Bracket, HoldsForAResultThatIsACopy) {
  int forcing = 0;
  check_bracket(Pass(parse_program("input x: f32[999] output y: f32[999] for i < 999: y[i] = x[i]")), 64, 8000,
                forcing);
  EXPECT_EQ(forcing, 0);
}

TEST(Bracket, BothEndsOfACurveFall) {
  int knees = 0;
  for_each_network({Theme::Mixed, 300, 5}, [&](const Pass& pass, unsigned) {
    const std::vector<CurvePoint> curve = traffic_curve(pass, {Bytes{3000}});
    const auto upper = [&](int k) { return curve[k].attainable.value_or(Bytes{}).value; };
    EXPECT_EQ(std::ranges::count(curve, Bytes{3000}, &CurvePoint::capacity), 1);
    for (int k = 1; k < length(curve); ++k) {
      ASSERT_LT(curve[k - 1].capacity.value, curve[k].capacity.value);
      ASSERT_GE(curve[k - 1].proven.value, curve[k].proven.value);
      ASSERT_GE(upper(k - 1), upper(k));
      ASSERT_LE(curve[k - 1].proven.value, upper(k - 1));
      knees += int{curve[k].is_proven_knee || curve[k].is_attainable_knee};
    }
    EXPECT_EQ(curve.back().proven.value, pass.graph().cost.bytes().value);
    EXPECT_EQ(upper(length(curve) - 1), pass.graph().cost.bytes().value);
  });
  EXPECT_GE(knees, 5);
}

TEST(Bracket, CacheAwareIsTheHighestTime) {
  int above_fused = 0;
  int serial = 0;
  for (const Theme theme : themes) {
    for_each_network({theme, 500, theme == Theme::LongLoop ? 4U : 20U}, [&](const Pass& pass, unsigned seed) {
      Dice dice(seed);
      const Cost& cost = pass.graph().cost;
      const double balance = 1e9 * (1 + cost.work.macs().real()) / cost.read.real();
      const Device device = plain_device(std::ldexp(1, 10 + dice.below(9)), std::ldexp(balance, 1 - dice.below(4)));
      const Bounds bounds = find_bounds(pass, device);
      ASSERT_LE(bounds.fused.time.count(), bounds.cache_aware.time.count());
      ASSERT_LE(bounds.hard_floor.time.count(), bounds.cache_aware.time.count() * (1 + 1e-12));
      ASSERT_EQ(bounds.cache_aware.bytes().value, (cost.bytes() + total(bounds.forced)).value);
      above_fused += int{bounds.cache_aware.time > bounds.fused.time};
      serial += int{bounds.serial_phases > 1};
    });
  }
  EXPECT_GE(above_fused, 30);
  EXPECT_GE(serial, 5);
}

}  // namespace
}  // namespace solbound::testing
