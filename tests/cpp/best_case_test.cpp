#include "solbound/rewrite/best_case/best_case.h"

#include <gtest/gtest.h>

#include "random_network.h"
#include "random_program.h"
#include "solbound/ir/parse.h"
#include "solbound/support/minimum_cut.h"

namespace solbound::testing {
namespace {

TEST(MinimumCut, EqualsTheLeastOfAllCuts) {
  constexpr int nodes = 8;
  for (unsigned seed = 0; seed < 100; ++seed) {
    Dice dice(seed);
    CutNetwork network(nodes);
    std::vector<std::tuple<int, int, double>> arcs;
    for (int k = 0; k < 20; ++k) {
      const auto& [from, to, cost] = arcs.emplace_back(dice.below(nodes), dice.below(nodes), dice.below(9));
      network.add(from, to, cost);
    }
    const auto cost_of = [&](unsigned source_side) {
      double total = 0;
      for (const auto& [from, to, cost] : arcs)
        total += (source_side >> from & ~(source_side >> to) & 1U) != 0 ? cost : 0;
      return total;
    };
    double least = infinity;
    for (unsigned others = 0; others < 1U << (nodes - 2); ++others) least = std::min(least, cost_of(others << 2U | 1U));
    network.solve();
    unsigned found = 0;
    for (int node = 0; node < nodes; ++node) found |= network.is_on_source_side(node) ? 1U << node : 0;
    EXPECT_EQ(found & 3U, 1U) << seed;
    EXPECT_EQ(cost_of(found), least) << seed;
  }
}

void expect_falling_steps(const Pass& pass, unsigned seed) {
  const Cost& usual = pass.graph().cost;
  BestCase::Step before{{}, usual.work.macs(), usual.read, usual.written};
  const BestCase& best = best_case(pass);
  for (const BestCase::Step& step : best.steps) {
    EXPECT_TRUE(step.macs <= before.macs && step.read <= before.read && step.written <= before.written) << seed;
    before = step;
  }
  EXPECT_EQ(best.lifted.graph.cost.work.macs().value, before.macs.value) << seed;
  EXPECT_LE(best.resident.value, pass.memory().resident.value) << seed;
}

TEST(BestCase, NeverNeedsMoreThanTheProgramAsWritten) {
  for (unsigned seed = 0; seed < 150; ++seed) expect_falling_steps(Pass(RandomProgram(seed).finish()), seed);
  for (unsigned seed = 0; seed < 10; ++seed)
    expect_falling_steps(Pass(parse_program(random_network(Theme::Mixed, 8, seed))), seed);
}

TEST(BestCase, ReadsWeightsAtTheirCheapestCut) {
  const auto weights_read = [](Int rank) {
    const Pass pass(resize(parse_program(R"(
      size R = 1
      input x: f32[64]  weight a: f32[64, R]  weight b: f32[R, 64]
      temp w: f32[64, 64]  output y: f32[64]
      for i < 64, j < 64, contract r < R: w[i, j] += a[i, r] * b[r, j]
      for j < 64, contract i < 64: y[j] += x[i] * w[i, j])"),
                           {{"R", rank}}));
    EXPECT_EQ(pass.graph().cost.work.macs().value, 64 * 64);
    return (pass.graph().cost.read.value / 4) - 64;
  };
  EXPECT_EQ(weights_read(4), 2 * 64 * 4);
  EXPECT_EQ(weights_read(256), 64 * 64);
}

TEST(BestCase, ACacheWhoseLengthIsDataMayHoldOnePosition) {
  const Pass pass(parse_program(R"(
    input q: f32[16]  input keys: f32[100, 16]  input filled: i32[]
    temp score: f32[100]  output weight_of: f32[100]
    for j < 100, contract d < 16: score[j] += q[d] * keys[j, d]
    for j < 100: weight_of[j] = select(j < filled[], exp(score[j]), 0))"));
  const std::vector<BestCase::Step>& steps = best_case(pass).steps;
  ASSERT_EQ(steps.size(), 1);
  EXPECT_EQ(steps[0].credit, CreditKind::DataMasks);
  EXPECT_EQ(steps[0].macs.value, 16);
  EXPECT_EQ(steps[0].read.value, 4 * (16 + 16 + 1));
}

}  // namespace
}  // namespace solbound::testing
