#include <gtest/gtest.h>

#include "expect_error.h"
#include "solbound/bounds/bounds.h"
#include "solbound/ir/parse.h"
#include "solbound/support/units.h"

namespace solbound::testing {
namespace {

Device device(const std::string& peaks) {
  return read_device(R"({"memory": {"bandwidth": "1 GB/s"}, "peak": {)" + peaks + "}}");
}

Pass product(const std::string& type) {
  return Pass(parse_program("input a, b: " + type + R"([1000, 1000] temp c: f32[1000, 1000] output y: f32[1000, 1000]
    for i < 1000, j < 1000, reduce k < 1000: c[i, j] += a[i, k] * b[k, j]
    for i < 1000, j < 1000: y[i, j] = exp(c[i, j]))"));
}

TEST(Units, AreReadAsPeopleTypeThem) {
  EXPECT_DOUBLE_EQ(parse_figure("3.35 TB/s", Dimension::Bandwidth), 3.35e12);
  EXPECT_DOUBLE_EQ(parse_figure(" 900gb / s", Dimension::Bandwidth), 9e11);
  EXPECT_DOUBLE_EQ(parse_figure("400 Gbps", Dimension::Bandwidth), 5e10);
  EXPECT_DOUBLE_EQ(parse_figure("80\u00a0GiB", Dimension::Size), 80.0 * (1 << 30));
  EXPECT_DOUBLE_EQ(parse_figure("80GB", Dimension::Size), 8e10);
  EXPECT_DOUBLE_EQ(parse_figure("989 TFLOPS", Dimension::Rate), 989e12);
  EXPECT_DOUBLE_EQ(parse_figure("2 TMAC/s", Dimension::Rate), 4e12);
  EXPECT_DOUBLE_EQ(parse_figure("1.2e15", Dimension::Rate), 1.2e15);
  EXPECT_DOUBLE_EQ(parse_figure("1.98 GHz", Dimension::Frequency), 1.98e9);
  EXPECT_DOUBLE_EQ(parse_figure("500 mW", Dimension::Power), 0.5);
}

TEST(Units, WhatIsUnclearIsRefused) {
  for (const auto& [written, message] :
       std::vector<std::pair<std::string, std::string>>{{"0 GB/s", "greater than zero"},
                                                        {"-1 GB/s", "greater than zero"},
                                                        {"inf", "finite"},
                                                        {"3350", "needs a unit"},
                                                        {"3,35 TB/s", "comma"},
                                                        {"80 GB", "does not fit"},
                                                        {"fast", "not a figure"}}) {
    expect_error([figure = written] { parse_figure(figure, Dimension::Bandwidth); }, message);
  }
}

TEST(Bounds, FusedOverlapsWhatUnfusedAdds) {
  const Bounds bounds =
      find_bounds(product("f16"), device(R"("matrix": {"fp16": "1 GFLOP/s"}, "vector": {"fp32": "1 GFLOP/s"})"));
  EXPECT_DOUBLE_EQ(bounds.fused.time.count(), 2);
  EXPECT_DOUBLE_EQ(bounds.fused.memory_time.count(), 0.008);
  EXPECT_DOUBLE_EQ(bounds.unfused.time.count(), 2.008);
  EXPECT_EQ(bounds.fused.bottleneck(), Bottleneck::Compute);
}

TEST(Bounds, WorkOnOneUnitAdds) {
  EXPECT_DOUBLE_EQ(find_bounds(product("f32"), device(R"("vector": {"fp32": "1 GFLOP/s"})")).fused.time.count(), 2.001);
}

TEST(Bounds, ATypeWithNoUnitRunsAtTheNextWiderAndSaysSo) {
  const Device old = device(R"("matrix": {"fp16": "4 GFLOP/s"}, "vector": {"fp32": "1 GFLOP/s"})");
  const Pass narrow_floats = product("f8e4m3");
  EXPECT_DOUBLE_EQ(find_bounds(narrow_floats, old).fused.time.count(), 0.5);
  EXPECT_DOUBLE_EQ(find_bounds(product("bf16"), old).fused.time.count(), 2.001);
  const std::vector<Assumption> said = rate_assumptions(old, narrow_floats.graph().cost.work, Fp32Policy::Tf32);
  ASSERT_EQ(length(said), 1);
  EXPECT_EQ(said[0].text,
            "device lists no unit for f8e4m3 contractions; they run at the peak of fp16, the next wider type.");
}

TEST(Bounds, ATypeWiderThanAnyUnitErrsDownward) {
  const Device narrow_only = device(R"("matrix": {"bf16": "4 GFLOP/s", "int8": "8 GOP/s"})");
  const Pass pass = product("f32");
  EXPECT_DOUBLE_EQ(find_bounds(pass, narrow_only).fused.time.count(), 0.5);
  const std::vector<Assumption> said = rate_assumptions(narrow_only, pass.graph().cost.work, Fp32Policy::Tf32);
  ASSERT_EQ(length(said), 2);
  EXPECT_FALSE(said[0].errs_upward || said[1].errs_upward);
}

}  // namespace
}  // namespace solbound::testing
