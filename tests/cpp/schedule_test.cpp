// The schedules that the search returns, run element by element.
#include "random_program.h"
#include "schedule_simulator.h"
#include "solbound/bounds/schedule/search.h"
#include "solbound/ir/print.h"
#include "traffic_cases.h"

namespace solbound::testing {
namespace {

/// How many stages of each sort were run.
struct StageTally {
  int resident = 0;
  int tiled = 0;
  int stepwise = 0;
  int online = 0;
  int spilling = 0;
  int all = 0;
  /// Those that would fail if they claimed a quarter less.
  int tight = 0;

  void add(const Stage& stage, double moved) {
    const auto is_split = [](const TileLoop& loop) { return loop.tile < loop.extent; };
    resident += int{stage.kind == Stage::Kind::Resident};
    tiled += int{stage.kind == Stage::Kind::Tiled && std::ranges::any_of(stage.loops, is_split)};
    stepwise += int{stage.kind == Stage::Kind::Stepwise};
    online += int{stage.is_online};
    spilling += int{!stage.spills.empty()};
    tight += int{moved > 0.75 * stage.traffic};
    ++all;
  }
};

void check_schedules(const Pass& pass, const std::vector<double>& capacities, StageTally& tally) {
  Dataflow flow(*pass.lifted().program, pass.graph());
  ScheduleSearch search(flow);
  ElementGraph graph(pass);
  const Nodes nodes(flow);
  for (Value& value : graph.values) value.bytes = static_cast<int>(nodes.width(value.tensor));
  for (const double capacity : capacities) {
    SCOPED_TRACE(capacity);
    const std::optional<Schedule> found = search.find(capacity);
    const Schedule schedule = found.value_or(Schedule{});
    if (!found) continue;
    const Simulated simulated = simulate(graph, schedule);
    ASSERT_EQ(simulated.fault, "");
    double moved = pass.graph().cost.written.real();
    for (int k = 0; k < length(schedule.stages); ++k) {
      const Stage& stage = schedule.stages[k];
      ASSERT_LE(stage.space, capacity) << "in stage " << k;
      ASSERT_LE(simulated.traffic[k], std::ceil(stage.traffic)) << "in stage " << k;
      moved += simulated.traffic[k];
      tally.add(stage, simulated.traffic[k]);
    }
    ASSERT_LE(moved, schedule.bytes.real());
  }
}

/// The simulator takes a scan as one chain, so its cases cannot run one after the other.
bool has_split_scan(const EinsumGraph& graph) {
  return std::ranges::adjacent_find(graph.einsums, [](const Einsum& a, const Einsum& b) {
           return a.statement == b.statement && a.form->nest()->scan_axis() >= 0;
         }) != graph.einsums.end();
}

TEST(Schedules, OfNetworksDoWhatTheyClaim) {
  StageTally tally;
  for (const Family& family : {Family{Theme::Chain, 8, 20}, Family{Theme::Statistics, 10, 90},
                               Family{Theme::Products, 9, 25}, Family{Theme::Mixed, 7, 30}}) {
    for_each_network(family, [&](const Pass& pass, unsigned seed) {
      Dice dice(seed);
      check_schedules(pass, {static_cast<double>(dice.between(32, 96)), static_cast<double>(dice.between(96, 400))},
                      tally);
    });
  }
  EXPECT_GE(tally.resident, 40);
  EXPECT_GE(tally.tiled, 100);
  EXPECT_GE(tally.stepwise, 10);
  EXPECT_GE(tally.online, 10);
  EXPECT_GE(tally.spilling, 100);
  EXPECT_GE(tally.tight, tally.all * 3 / 4);
}

TEST(Schedules, OfIrregularProgramsDoWhatTheyClaim) {
  StageTally tally;
  for (unsigned seed = 0; seed < 300 && !HasFatalFailure(); ++seed) {
    const Pass pass(RandomProgram(seed).finish());
    SCOPED_TRACE(print_program(pass.program()));
    if (!has_split_scan(pass.graph())) check_schedules(pass, {24, 40, 64}, tally);
  }
  EXPECT_GE(tally.tiled, 40);
  EXPECT_GE(tally.stepwise, 40);
  EXPECT_GE(tally.tight, tally.all / 3);
}

TEST(Schedules, StoreNothingThatDependsOnARunningStatistic) {
  const Pass pass(parse_program(R"(size M = 2, K = 48, N = 30
    input x: f16[M, K] weight w: f16[K, N] temp s: f32[M] output p: f32[M, K] output y: f64[M, N]
    for i < M, reduce k < K: s[i] += x[i, k] * x[i, k]
    for i < M, k < K: p[i, k] = x[i, k] * rsqrt(s[i])
    for i < M, n < N, reduce k < K: y[i, n] += p[i, k] * w[k, n])"));
  StageTally tally;
  check_schedules(pass, {48, 64, 90}, tally);
  EXPECT_GE(tally.tiled, 3);
}

TEST(Schedules, OfAPlainProductMoveExactlyWhatTheyClaim) {
  const Program product = parse_program(R"(size M = 1, N = 1, K = 1
    input a: f32[M, K] input b: f16[K, N] output c: f32[M, N]
    for i < M, j < N, reduce k < K: c[i, j] += a[i, k] * b[k, j])");
  int refetching = 0;
  int ragged = 0;
  for (unsigned seed = 0; seed < 25; ++seed) {
    Dice dice(seed);
    const Pass pass(
        resize(product, {{"M", dice.between(7, 17)}, {"N", dice.between(7, 17)}, {"K", dice.between(7, 17)}}));
    Dataflow flow(*pass.lifted().program, pass.graph());
    const Schedule schedule =
        ScheduleSearch(flow).find(static_cast<double>(dice.between(40, 200))).value_or(Schedule{});
    ASSERT_EQ(length(schedule.stages), 1) << seed;
    const Stage& stage = schedule.stages[0];
    if (stage.kind != Stage::Kind::Tiled) continue;
    const Cost& fused = pass.graph().cost;
    EXPECT_EQ(simulate(ElementGraph(pass), schedule).tile_fetches + fused.written.real(), schedule.bytes.real())
        << seed;
    refetching += int{schedule.bytes > fused.bytes()};
    ragged += int{std::ranges::any_of(stage.loops, [](const TileLoop& loop) { return loop.extent % loop.tile != 0; })};
  }
  EXPECT_GE(refetching, 20);
  EXPECT_GE(ragged, 10);
}

}  // namespace
}  // namespace solbound::testing
