#include <gtest/gtest.h>

#include "expect_error.h"
#include "solbound/einsum/pass.h"
#include "solbound/ir/builder.h"
#include "solbound/ir/parse.h"
#include "solbound/ir/print.h"

namespace solbound::testing {
namespace {

constexpr const char* every_feature = R"(version 1
size N = 8
size M = 2 * N + 1
size T = (N * M) / 4
input x: f32[N, M]
input ids: i64[3]
weight w: i4[M, N] scales f16 per N
state cache: bf16[T, N]
update cache.new of cache
temp h: f32[T + 1, N]
temp order: i64[N, 2]
temp noise: f32[]
output y: f32[3, M]
constant kernel "a \"name\"" in "block.0" at "model.py:12" {
  for i < N: h[0, i] = select(i < 2 or not(x[i, 0] == -1.5e-07), -inf, index(-(i / 3) + 3 * (i % 2))) - (1 - nan)
}
loop t < T {
  recurrent kernel step {
    for i < N, contract k < t + 1 where k <= i + 2 and k % 2 == 0: cache.new[t, i] += h[k, i] * w[i, 0]
    for i < N: h[t + 1, i] = max(h[t, i], 0) / N
  }
}
kernel rest {
  for i < 3, scan j < M: y[i, j] max= x[ids[i] + 1, j]
  call argsort(x) -> (order)
  call random "normal"() -> (noise)
}
return order
return for i < 2, j < N: h[T - 1, j]
)";

void expect_refused(const std::string& text, const std::string& message) {
  expect_error([&] { const Pass pass(parse_program(text, "p.loop")); }, message);
}

TEST(Text, PrintsWhatItParsed) {
  const std::string printed = print_program(parse_program(every_feature));
  EXPECT_EQ(printed, every_feature);
  EXPECT_NO_THROW(Pass(parse_program(printed)));
}

TEST(Text, CommentsAndLineEndsDoNotMatter) {
  EXPECT_EQ(print_program(parse_program("# copy\r\ninput x: f32[4]\toutput y: f32[4] # end\r\nfor i<4: y[i]=x[i];#")),
            print_program(parse_program("input x: f32[4]\noutput y: f32[4]\nfor i < 4: y[i] = x[i]")));
}

TEST(Text, ErrorsShowLineColumnAndText) {
  expect_refused("input query: f32[4]\noutput y: f32[4]\nfor i < 4: y[i] = quer[i]\n",
                 "p.loop:3:19: 'quer' is not declared; did you mean 'query'?\n"
                 "  for i < 4: y[i] = quer[i]\n"
                 "                    ^");
}

TEST(Text, MalformedTextIsRefused) {
  const std::string head = "input x: f32[4, 4] output y: f32[4]\n";
  expect_refused("", "yields nothing");
  expect_refused("version 2", "upgrade");
  expect_refused("input x: float[4]", "'float' is not an element type");
  expect_refused("input x: f32[99999999999999999999]", "does not fit in 64 bits");
  expect_refused("input x: f32[4 / 0]", "not positive");
  expect_refused("input x: f32[4] input x: f32[4]", "already declared");
  expect_refused("kernel \"k {", "no closing quote");
  expect_refused(head + "for i < 4: y[i] = x[i]", "has 2 axes, but 1 subscripts");
  expect_refused(head + "for i < 4: y[i] = x[i * i, 0]", "must be affine");
  expect_refused(head + "for i < 4, reduce j < i: y[i] += x[i, j]", "limit the axis with 'where'");
  expect_refused(head + "for i < 4: y[i] = tanhh(x[i, 0])", "did you mean 'tanh'");
  expect_refused(head + "for i < 4: y[i] = max(x[i, 0])", "takes 2 operands");
  expect_refused(head + "for i < 4: y[i] = x[i, 0] $", "2:27: this character");
  expect_refused(head + "kernel k { for i < 4: y[i] = 1", "the file ends here");
  expect_refused(head + "for i < 4: y[i] = " + std::string(100000, '('), "at most 1000 terms");
}

TEST(Verifier, RefusesProgramsWithNoOneMeaning) {
  const std::string head = "input x: f32[4, 4] temp h: f32[5] output y: f32[4]\n";
  expect_refused(head, "nothing writes 'y'");
  expect_refused(head + "for i < 4: y[i] = h[i]", "nothing writes 'h'");
  expect_refused(head + "for i < 4: y[i] = x[i, i + 1]",
                 "2:1: in x[i, i + 1], subscript i + 1 leaves the range 0 to 3");
  expect_refused(head + "for i < 4: x[i, 0] = 1", "'x' cannot be written");
  expect_refused(head + "for i < 4, j < 4: y[i] += x[i, j]", "marked 'reduce'");
  expect_refused(head + "for i < 4, reduce j < 4: y[i] = x[i, j]", "needs one of +=");
  expect_refused(head + "for i < 3: y[i] = 1 for i < 2: y[i + 2] = 2", "already writes");
  expect_refused(head + "for i < 2: y[i] = 1 for i < 2: y[i + 2] += 2", "combine in the same way");
  expect_refused(head + "for i < 4: y[i] = h[i] for i < 5: h[i] = 1", "h[i] is read before it is written");
  expect_refused(head + "loop t < 3 { for: y[t] = y[t + 1] }", "read before it is written");
  expect_refused(head + "for i < 4, contract j < 4: y[i] += x[i, j]", "needs the form");
  expect_refused(head + "call fft(x) -> (y)", "fft needs [..., n, 2]");
  expect_refused(head + "update a of x update b of x for: a[0, 0] = 1", "updated twice");
  expect_refused("size N = 1 - 2 output y: f32[N]", "has the shape [-1]");
}

TEST(Sizes, LaterSizesFollowEarlierOnes) {
  const Program program = parse_program("size N = 8, M = N * N / 2 output y: f32[M] for i < M: y[i] = 0");
  EXPECT_EQ(bind_sizes(resize(program, {{"N", 100}})).type(0).shape(), Shape{5000});
  expect_error([&] { resize(program, {{"K", 1}}); }, "no size named 'K'; it has N, M");
  expect_error([&] { resize(program, {{"N", -1}}); }, "negative");
  expect_error([&] { bind_sizes(resize(program, {{"N", Int{1} << 40}})); }, "64 bits");
}

TEST(Builder, BuildsWhatTheParserDoes) {
  ProgramBuilder builder;
  const TensorId x = builder.add_tensor({make_type(DType::F32, {4, 3}), Role::Input, none, "x"});
  const TensorId y = builder.add_tensor({make_type(DType::F32, {4}), Role::Output, none, "y"});
  Axes axes = builder.axes();
  const Indices point{axes.parallel(4), axes.reduce(3)};
  builder.add(axes, Scalar::load(y, part(point, 0, 1)), Combine::Sum, Scalar::load(x, point));
  EXPECT_EQ(
      print_program(builder.finish()),
      print_program(parse_program("input x: f32[4, 3] output y: f32[4] for i < 4, reduce r < 3: y[i] += x[i, r]")));
}

TEST(DType, StoresRoundAndWrap) {
  EXPECT_EQ(stored_as(DType::BF16, 257), 256);
  EXPECT_EQ(stored_as(DType::BF16, 259), 260);
  EXPECT_EQ(stored_as(DType::F16, 70000), infinity);
  EXPECT_EQ(stored_as(DType::F4, 2.6), 3);
  EXPECT_EQ(stored_as(DType::I8, 200.9), -56);
  EXPECT_EQ(stored_as(DType::U4, -1), 15);
  EXPECT_EQ(stored_as(DType::Bool, -0.5), 1);
}

TEST(Text, ShorthandsAreWrittenOutWithinTheLimit) {
  const auto printed = [](const std::string& body) {
    return print_program(parse_program("input a, b: f32[] output y: f32[] for: y[] = " + body, "test"));
  };
  EXPECT_EQ(printed("fma(relu(a), silu(b), fmin(square(a), fmax(a, b)))"),
            printed("max(a, 0) * (b * sigmoid(b)) + min(a * a, max(a, b))"));
  std::string nested = "a";
  for (int depth = 0; depth < 40; ++depth) nested.insert(0, "square(").append(")");
  EXPECT_THROW(printed(nested), InputError);
}

}  // namespace
}  // namespace solbound::testing
