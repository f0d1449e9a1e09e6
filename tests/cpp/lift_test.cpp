#include <gtest/gtest.h>

#include "expect_error.h"
#include "solbound/einsum/pass.h"
#include "solbound/ir/parse.h"

namespace solbound::testing {
namespace {

Pass lifted(const std::string& text, const SizeValues& sizes = {}) { return Pass(resize(parse_program(text), sizes)); }
Int macs(const Pass& pass) { return narrow(pass.graph().cost.work.macs().value); }
Int bytes(const Pass& pass) { return pass.graph().cost.bytes().value; }

constexpr const char* decoding = R"(
  size T = 10, D = 4, W = 1000000000
  input q: f32[T, D]
  input fresh: f32[T, D]
  state cache: f32[T + 5, D]
  update grown of cache
  output s: f32[T, T + 5]
  loop t < T {
    kernel append { for d < D: grown[t + 5, d] = fresh[t, d] }
    kernel score { for j < t + 6, reduce d < D where j > t + 5 - W: s[t, j] += q[t, d] * grown[j, d] }
  })";

TEST(Lift, ExtentsThatGrowWithALoopAreSummedInClosedForm) {
  const Int steps = 10'000'000;
  const Pass pass = lifted(decoding, {{"T", steps}});
  const Int pairs = (steps * (steps + 1) / 2) + (5 * steps);
  EXPECT_EQ(macs(pass), 4 * pairs);
  EXPECT_EQ(pass.graph().cost.read.value, 4 * ((8 * steps) + 20));
  EXPECT_EQ(pass.kernel_costs()[0]->bytes().value, 32 * steps);
  EXPECT_EQ(pass.kernel_costs()[1]->read.value, 16 * (pairs + steps));
  EXPECT_EQ(pass.kernel_costs()[1]->written.value, 4 * pairs);
  EXPECT_TRUE(pass.assumptions().empty());
}

TEST(Lift, AWindowLimitsWorkButNotTheNominalCount) {
  const Pass pass = lifted(decoding, {{"W", 3}});
  EXPECT_EQ(macs(pass), 10 * 3 * 4);
  EXPECT_EQ(pass.graph().nominal_macs.value, 4 * 105);
  EXPECT_EQ(pass.graph().cost.read.value, 4 * (80 + 8));
}

constexpr const char* recurrence = R"(
  size T = 1000000000, STRIDE = 1
  weight w: f32[8, 8]
  input x: f32[8]
  temp h: f32[T + STRIDE, 8]
  temp sum: f32[T, 8]
  for k < STRIDE, i < 8: h[k, i] = x[i]
  loop t < T {
    for i < 8, reduce k < 8: sum[t, i] += w[i, k] * h[t, k]
    for i < 8: h[t + STRIDE, i] = tanh(sum[t, i])
  }
  return for i < 2: h[T, i])";

TEST(Lift, ALongRecurrenceIsNeverUnrolled) {
  const Pass pass = lifted(recurrence);
  EXPECT_EQ(macs(pass), (Int{999'999'999} * 64) + 16);
  EXPECT_EQ(bytes(pass), 4 * (64 + 8 + 2));
  EXPECT_EQ(pass.kernel_costs()[1]->bytes().value, Int{1'000'000'000} * 4 * (64 + 16));
  EXPECT_TRUE(pass.assumptions().empty());
}

TEST(Lift, DemandThatIsNotFoundExactlyShrinksAndSaysSo) {
  const Pass pass = lifted(recurrence, {{"T", 1000}, {"STRIDE", 2}});
  EXPECT_LT(macs(pass), (499 * 64) + 16);
  ASSERT_EQ(length(pass.assumptions()), 1);
  EXPECT_FALSE(pass.assumptions()[0].errs_upward);
}

TEST(Lift, WorkThatALoopDoesNotChangeIsCountedOnce) {
  const Pass pass = lifted(R"(
    input x: f32[8] weight w: f32[8, 8] output y: f32[100, 8]
    loop t < 100 { for i < 8, reduce k < 8: y[t, i] += w[i, k] * exp(x[k]) })");
  EXPECT_EQ(macs(pass), 64);
  EXPECT_EQ(pass.graph().cost.work.vector_ops().value, 8);
  EXPECT_EQ(pass.graph().nominal_macs.value, 6400);
}

TEST(Lift, NarrowTypesAndTheirScalesAreCounted) {
  const Pass pass = lifted(R"(
    input x: bf16[256] weight w: i4[10, 256] scales f16 per 128 output y: bf16[3]
    for i < 3, reduce k < 256: y[i] += w[i, k] * x[k])");
  EXPECT_EQ(bytes(pass), 512 + (3 * (128 + 4)) + 6);
  EXPECT_EQ(pass.memory().weights.value, 10 * (128 + 4));
  EXPECT_EQ(pass.graph().cost.work.items()[0].dtype, DType::BF16);
}

TEST(Lift, TemporariesInsideAKernelCostNoTraffic) {
  const std::string head = "input x: f32[10] temp e: f32[10] output y: f32[10]";
  const std::string statements = "for i < 10: e[i] = exp(x[i]) for i < 10: y[i] = e[i] + 1";
  EXPECT_EQ(lifted(head + "kernel both {" + statements + "}").kernel_costs()[0]->bytes().value, 80);
  EXPECT_EQ(lifted(head + statements).kernel_costs()[1]->bytes().value, 80);
}

TEST(Lift, OnlySumsOfProductsMayPassSixtyFourBits) {
  const std::string product = R"(
    size N = 2000000
    input a, b: f32[N, N] output c, d: f32[N, N]
    for i < N, j < N, reduce k < N: c[i, j] += a[i, k] * b[k, j]
    for i < N, j < N, reduce k < N: d[i, j] += b[i, k] * a[k, j])";
  EXPECT_EQ(lifted(product).graph().cost.work.macs().real(), 1.6e19);
  expect_error([&] { lifted(product, {{"N", 3'000'000}}); }, "64 bits");
  EXPECT_EQ(macs(lifted(product, {{"N", 1'000'000}})), 2'000'000'000'000'000'000);
}

}  // namespace
}  // namespace solbound::testing
