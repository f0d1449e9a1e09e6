#include "solbound/rewrite/tidy.h"

#include <gtest/gtest.h>

#include <cmath>

#include "expect_error.h"
#include "random_network.h"
#include "random_program.h"
#include "solbound/einsum/pass.h"
#include "solbound/exec/execute.h"
#include "solbound/ir/parse.h"
#include "solbound/ir/print.h"

namespace solbound::testing {
namespace {

/// The results, then the final states, on inputs that depend only on the seed.
Values run_on_noise(const Program& program, unsigned seed) {
  Dice dice(seed);
  const Program bound = bind_sizes(program);
  std::map<TensorId, Values> feeds;
  for (TensorId id = 0; id < length(bound.tensors); ++id) {
    for (Int k = 0; bound.tensors[id].is_external() && k < volume(bound.type(id).shape()); ++k)
      feeds[id].push_back(static_cast<double>(dice.between(-1000, 1000)) / 1024 + 0x1p-12);
  }
  const Execution execution = execute(program, feeds);
  Values all;
  for (const Values& values : execution.results) all = join(std::move(all), values);
  for (const auto& [tensor, values] : execution.states) all = join(std::move(all), values);
  return all;
}

void expect_same_values(const Program& program, const Program& tidy, unsigned seed) {
  const Values expected = run_on_noise(program, seed);
  const Values found = run_on_noise(parse_program(print_program(tidy)), seed);
  ASSERT_EQ(found.size(), expected.size());
  for (std::size_t k = 0; k < found.size(); ++k) {
    if (found[k] == expected[k] || std::isnan(expected[k])) continue;
    ASSERT_NEAR(found[k], expected[k], 1e-3 * (1 + std::abs(expected[k])))
        << print_program(program) << print_program(tidy);
  }
}

/// Statements on matrices whose bodies ignore some of their axes, so that there is much to hoist and to share.
class WastefulProgram {
 public:
  explicit WastefulProgram(unsigned seed) : dice_(seed) {
    text_ = "size N = 3\ninput t0, t1: f64[N, N]\n";
    for (const int last = 2 + dice_.below(4); made_ <= last; ++made_) add_statement(made_ == last ? "output" : "temp");
  }
  const std::string& text() const { return text_; }

 private:
  std::string one_of(const std::vector<std::string>& choices) { return choices[dice_.below(length(choices))]; }

  std::string expression(const std::vector<std::string>& axes, int depth) {
    if (dice_.below(8) == 0) return one_of({"0", "1", "0.5", "N"});
    if (depth == 0 || dice_.below(4) == 0) {
      std::string load = "t" + std::to_string(dice_.below(2) == 0 ? made_ - 1 : dice_.below(made_)) + "[";
      load += one_of(axes) + ", ";
      return load + one_of(axes) + "]";
    }
    const std::string a = expression(axes, depth - 1);
    const std::string b = expression(axes, depth - 1);
    return "(" +
           one_of({a + " * " + b, a + " * " + b, a + " + " + b, a + " - " + b, a + " / (2 + sin(" + b + "))", "-" + a,
                   "tanh(" + a + ")", "select(i < j, " + a + ", 0)"}) +
           ")";
  }

  void add_statement(const std::string& role) {
    const std::string name = "t" + std::to_string(made_);
    text_ += role + " " + name + ": f64[N, N]\n";
    if (!last_.empty() && dice_.below(5) == 0) {
      text_ += last_heading_ + name + "[j, i]" + last_;
      return;
    }
    const int form = dice_.below(8);
    std::vector<std::string> axes{one_of({"i", "j", "0"}), one_of({"i", "j", "N - 1 - i"})};
    std::vector<std::string> guards{"", "", " where j <= i"};
    last_heading_ = form == 0 ? "loop i < N { for j < N" : form == 1 ? "for i < N, scan j < N" : "for i < N, j < N";
    const bool reduces = form == 0 || form > 3;
    if (reduces) {
      last_heading_ += ", reduce k < " + one_of({"N", "N", "1"});
      axes.emplace_back("k");
      guards = join(std::move(guards), {"", " where k <= i", " where k < j", " where k == j - 1"});
    }
    const std::string guard = one_of(guards);
    if (guard == " where j <= i") axes.emplace_back("i - j");
    if (guard == " where k < j") axes.emplace_back("j - 1");
    last_heading_ += guard + ": ";
    last_ = form == 2 || form == 3 ? " = " : one_of({" += ", " += ", " += ", guard.empty() ? " max= " : " *= "});
    last_ += expression(axes, 2) + (form == 0 ? " }\n" : "\n");
    text_ += last_heading_ + name + "[i, j]" + last_;
  }

  Dice dice_;
  int made_ = 2;
  std::string text_;
  std::string last_heading_;
  std::string last_;
};

TEST(Tidy, KeepsTheValuesOfWastefulProgramsAtOtherSizes) {
  int cheaper = 0;
  for (unsigned seed = 0; seed < 1500; ++seed) {
    const Program program = parse_program(WastefulProgram(seed).text());
    SCOPED_TRACE(program.source->text);
    const Program tidy = tidied(program);
    for (const Int size : {1, 4}) expect_same_values(resize(program, {{"N", size}}), resize(tidy, {{"N", size}}), seed);
    ASSERT_EQ(print_program(tidied(tidy)), print_program(tidy));
    cheaper += execution_cost(tidy).other_points < execution_cost(program).other_points;
  }
  EXPECT_GT(cheaper, 750);
}

TEST(Tidy, KeepsTheValuesOfWindowsUpdatesAndRecurrences) {
  for (unsigned seed = 0; seed < 400; ++seed) {
    const Program program = RandomProgram(seed).finish();
    expect_same_values(program, tidied(program), seed);
  }
}

TEST(Tidy, NeverAddsProductsOrTrafficToANetwork) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    const Program program = parse_program(random_network(Theme::Mixed, 4, seed));
    const Cost before = Pass(program).graph().cost;
    const Cost after = Pass(tidied(program)).graph().cost;
    EXPECT_LE(after.work.macs().value, before.work.macs().value) << program.source->text;
    EXPECT_LE(after.bytes().value, before.bytes().value) << program.source->text;
  }
}

constexpr Int m = 5;
constexpr Int n = 7;
constexpr Int k = 11;
constexpr const char* matrices = R"(
  size M = 5, N = 7, K = 11
  input a: f32[M, K]  input b: f32[K, N]  input s: f32[M]  input x: f32[M, N]  output y: f32[M, N]
)";

/// Every way of writing it has these counts, also as kernels, and the values that it had.
void expect_counts(const std::vector<std::string>& ways, Int macs, Int vector_ops, Int elements) {
  for (const std::string& way : ways) {
    const Program program = parse_program(matrices + way);
    const Pass pass(tidied(program));
    SCOPED_TRACE(way + "\n" + print_program(pass.source()));
    expect_same_values(program, pass.source(), 1);
    ASSERT_EQ(pass.program().kernels.size(), 1);
    for (const Cost& cost : {pass.graph().cost, *pass.kernel_costs()[0]}) {
      EXPECT_EQ(cost.work.macs().value, macs);
      EXPECT_EQ(cost.work.vector_ops().value, vector_ops);
      EXPECT_EQ(cost.bytes().value, 4 * elements);
    }
  }
}

TEST(Tidy, AMatrixProductCostsTheSameHoweverItIsWritten) {
  expect_counts({"for i < M, j < N, reduce k < K: y[i, j] += a[i, k] * b[k, j]",
                 "for i < M, j < N, reduce k < K, reduce r < N: y[i, j] += (a[i, k] + 0) * b[k, j] * 1 / N",
                 "for i < M, j < N, reduce k < K, reduce r < K: y[i, j] += select(k == r, a[i, k] * b[r, j], 0)",
                 "loop k < K { for i < M, j < N: y[i, j] += a[i, k] * b[k, j] }",
                 R"(temp p: f32[M, N, K]  temp c, dead: f32[M, N]
                    for i < M, j < N, k < K: p[i, j, k] = a[i, k] * b[k, j]
                    for i < M, j < N, reduce k < K: c[i, j] += p[i, j, k]
                    for i < M, j < N: dead[i, j] = exp(c[i, j])
                    for i < M, j < N, reduce r < 1: y[i, j] += c[i, j])",
                 R"(temp c: f32[N, M, N]  temp d: f32[N, M]
                    loop t < N { for i < M, j < N, reduce k < K: c[t, i, j] += a[i, k] * b[k, j] }
                    for q < N, p < M, reduce r < K: d[q, p] += b[r, q] * a[p, r]
                    for i < M, j < N: y[i, j] = max(c[j, i, j], d[j, i]))"},
                m * n * k, 0, (m * k) + (k * n) + (m * n));
}

TEST(Tidy, FactorsAndTermsLeaveASum) {
  const Int elements = (m * k) + (k * n) + m + (m * n);
  expect_counts({"for i < M, j < N, reduce k < K: y[i, j] += a[i, k] * b[k, j] / s[i]",
                 "for i < M, j < N, reduce k < K: y[i, j] += a[i, k] / s[i] * b[k, j]",
                 "for i < M, j < N, reduce k < K: y[i, j] += a[i, k] * b[k, j] + s[i] / K",
                 R"(temp c: f32[M, N]  for i < M, j < N, reduce k < K: c[i, j] += a[i, k] * b[k, j]
                    for i < M, j < N: y[i, j] = c[i, j] / s[i])"},
                m * n * k, m * n, elements);
}

TEST(Tidy, ASoftmaxFindsEachMaximumAndExponentialOnce) {
  // A maximum, a difference, an exponential, a sum and a quotient for each element.
  expect_counts({R"(temp top, z: f32[M]  temp e: f32[M, N]
                    for i < M, reduce j < N: top[i] max= x[i, j]
                    for i < M, j < N: e[i, j] = exp(x[i, j] - top[i])
                    for i < M, reduce j < N: z[i] += e[i, j]
                    for i < M, j < N: y[i, j] = e[i, j] / z[i])",
                 R"(temp top, z: f32[M, N]
                    for i < M, j < N, reduce r < N: top[i, j] max= x[i, r]
                    for i < M, j < N, reduce r < N: z[i, j] += exp(x[i, r] - top[i, j])
                    for j < N, i < M: y[i, j] = exp(x[i, j] - top[i, j]) / z[i, j])"},
                0, 5 * m * n, 2 * m * n);
}

TEST(Tidy, RowFactorsMeetBeforeTheyMeetTheMatrix) {
  expect_counts({"for i < M, j < N: y[i, j] = x[i, j] * s[i] * s[i] * 2"}, 0, (m * n) + (2 * m), (2 * m * n) + m);
}

TEST(Tidy, AttentionKeepsTheValuesTypeWhenItsDivisorLeavesTheSum) {
  const Pass pass(tidied(parse_program(R"(
    input s: f32[8, 8]  input top, z: f32[8]  input v: bf16[8, 4]  output o: f32[8, 4]
    for i < 8, d < 4, reduce j < 8: o[i, d] += exp(s[i, j] - top[i]) / z[i] * v[j, d])")));
  EXPECT_EQ(pass.graph().einsums[0].product_type, DType::BF16);
  EXPECT_EQ(pass.graph().cost.work.vector_ops().value, (2 * 8 * 8) + (8 * 4));
}

TEST(Tidy, KeepsMarkedKernelsAndCastsThatRound) {
  const Program tidy = tidied(parse_program(R"(
    input x: f32[4]  temp h: f16[4]  output y: f32[4]
    kernel narrow at "a.py:1" { for i < 4: h[i] = x[i] }
    kernel widen at "a.py:2" { for i < 4: y[i] = h[i] })"));
  ASSERT_EQ(tidy.kernels.size(), 2);
  EXPECT_EQ(tidy.kernels[1].site->source, "a.py:2");
}

TEST(Tidy, RefusesAnInvalidProgram) {
  expect_error([] { tidied(parse_program("input x: f32[4] output y: f32[4] for i < 4: y[i] = x[i] + 0 * x[i + 1]")); },
               "leaves the range");
}

}  // namespace
}  // namespace solbound::testing
