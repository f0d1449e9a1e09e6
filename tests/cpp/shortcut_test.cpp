#include <gtest/gtest.h>

#include "solbound/ir/parse.h"
#include "solbound/rewrite/algebra/samples.h"
#include "solbound/rewrite/draft.h"

namespace solbound::testing {
namespace {

/// On how many elements some statements agree with `y = (a b) v + bias`, at sizes too large to run whole.
int agreeing_with_product(const std::string& statements) {
  const std::string tensors = R"(
      size N = 4096
      output y: f32[N]
      input a, b: f32[N, N]
      input v, bias: f32[N]
      temp ab: f32[N, N]
      temp bv, sum: f32[N]
  )";
  const auto nests = [&](const std::string& lines) {
    std::vector<Nest> found;
    const Draft draft(bind_sizes(parse_program(tensors + lines)));
    found.reserve(draft.lines.size());
    for (const DraftLine& line : draft.lines) found.push_back(line.nest);
    return found;
  };
  const std::string original = R"(
      for i < N, j < N, reduce k < N: ab[i, j] += a[i, k] * b[k, j]
      for i < N, reduce j < N: sum[i] += ab[i, j] * v[j]
      for i < N: y[i] = sum[i] + bias[i]
  )";
  const Program program = bind_sizes(parse_program(tensors + original));
  return agreeing_samples(nests(original), nests(statements), 0, [&](TensorId id) { return program.type(id).shape(); });
}

TEST(ShortcutCheck, AcceptsAnotherOrderAndRefusesEachSlip) {
  const std::string right = R"(
      for k < N, reduce j < N: bv[k] += b[k, j] * v[j]
      for i < N, reduce k < N: sum[i] += a[i, k] * bv[k]
      for i < N: y[i] = sum[i] + bias[i]
  )";
  EXPECT_GE(agreeing_with_product(right), 3);
  const std::vector<std::pair<std::string, std::string>> slips{
      {"b[k, j]", "b[j, k]"},    {"reduce j < N", "reduce j < N - 1"}, {"reduce k < N", "reduce k < N where k > 0"},
      {"+ bias[i]", ""},         {"+ bias[i]", "- bias[i]"},           {"bias[i]", "bias[0]"},
      {"* v[j]", "* abs(v[j])"}, {"= sum[i]", "= sum[i] * 1.000001"},  {"for i < N: y", "for i < N - 1: y"}};
  for (const auto& [from, to] : slips) {
    std::string wrong = right;
    EXPECT_EQ(agreeing_with_product(wrong.replace(wrong.find(from), from.size(), to)), 0) << from << " as " << to;
  }
}

}  // namespace
}  // namespace solbound::testing
