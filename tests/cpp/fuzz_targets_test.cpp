// A short seeded run of each fuzzer's target, which needs no clang.
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <iterator>

#include "../fuzz/mutation.h"
#include "../fuzz/targets.h"

namespace solbound::fuzzing {
namespace {

void run_seeds(const char* folder, bool (*accepts)(std::string_view)) {
  int accepted = 0;
  int refused = 0;
  for (const auto& entry : std::filesystem::directory_iterator(std::filesystem::path(SOLBOUND_FUZZ_SEEDS) / folder)) {
    std::ifstream file(entry.path());
    const std::string seed(std::istreambuf_iterator<char>(file), {});
    ASSERT_TRUE(accepts(seed)) << entry.path();
    std::minstd_rand random(seed.size());
    for (int run = 0; run < 150; ++run) {
      const std::string input = mutated(seed, random);
      EXPECT_NO_THROW(++(accepts(input) ? accepted : refused)) << input;
    }
  }
  EXPECT_GT(accepted, 0);
  EXPECT_GT(refused, 0);
}

TEST(FuzzTargets, Parser) { run_seeds("parser", accepts_parser_input); }
TEST(FuzzTargets, OpGraph) { run_seeds("op_graph", accepts_op_graph_input); }
TEST(FuzzTargets, Trace) { run_seeds("trace", accepts_trace_input); }

}  // namespace
}  // namespace solbound::fuzzing
