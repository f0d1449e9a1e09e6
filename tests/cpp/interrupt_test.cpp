#include "solbound/support/interrupt.h"

#include <gtest/gtest.h>

#include <atomic>

#include "expect_error.h"
#include "solbound/einsum/pass.h"
#include "solbound/ir/parse.h"

namespace solbound::testing {
namespace {

/// Runs `work` with an interrupt that comes at a certain check. False if it ended before that.
bool is_interrupted_at(int check, const std::function<void()>& work) {
  interrupt_when([&] { return --check < 0; });
  bool is_interrupted = false;
  try {
    work();
  } catch (const Interrupted&) {
    is_interrupted = true;
  }
  interrupt_when({});
  return is_interrupted;
}

TEST(Interrupt, APassIsSoundWhereverItsLiftIsInterrupted) {
  const Program program = parse_program(R"(
    input ids: i32[8]
    weight table: f32[100, 16]
    weight w: f32[16, 16]
    temp h: f32[8, 16]
    output y: f32[8, 8]
    for i < 8, d < 16: h[i, d] = table[ids[i], d]
    for i < 8, j < 8, reduce d < 16 where j <= i: y[i, j] += h[i, d] * w[d, 2 * j])");
  int check = 0;
  for (bool is_cut = true; is_cut; ++check) {
    const Pass pass(program);
    is_cut = is_interrupted_at(check, [&] { pass.fewest_rows(); });
    const Cost& cost = pass.fewest_rows().graph.cost;
    ASSERT_EQ(cost.read.value, Pass(program).fewest_rows().graph.cost.read.value) << check;
    ASSERT_EQ(cost.work.macs().value, Pass(program).fewest_rows().graph.cost.work.macs().value) << check;
  }
  EXPECT_GT(check, 5);
}

TEST(Interrupt, ReachesThreadsAndWaitsForThem) {
  std::atomic<int> stopped = 0;
  const auto spin = [&](std::size_t /*thread*/) {
    try {
      while (true) check_interrupt();
    } catch (const Interrupted&) {
      ++stopped;
      throw;
    }
  };
  EXPECT_TRUE(is_interrupted_at(0, [&] { on_threads(2, spin); }));
  EXPECT_EQ(stopped, 2);
  const auto first_fails = [&](std::size_t thread) {
    if (thread == 0) throw InputError("the first failed");
    spin(thread);
  };
  expect_error([&] { on_threads(2, first_fails); }, "the first failed");
}

}  // namespace
}  // namespace solbound::testing
