#include <gtest/gtest.h>

#include "expect_error.h"
#include "solbound/einsum/pass.h"
#include "solbound/exec/execute.h"
#include "solbound/lower/lower.h"

namespace solbound::testing {
namespace {

/// x @ x.T for a 2 by 3 input, with one part of the text exchanged.
Program gram(const std::string& old_text = "", const std::string& new_text = "") {
  std::string json = R"({"version": 1,
    "layouts": [{"dtype": "f32", "shape": [2, 3]}, {"dtype": "f32", "shape": [3, 2], "strides": [1, 3]}, {"dtype": "f32", "shape": [2, 2]}],
    "storages": [0, 2], "externals": [{"storage": 0, "role": "input", "name": "x"}],
    "signatures": [{"op": "mm", "args": {"self": {"slot": 0, "layout": 0}, "mat2": {"slot": 0, "layout": 1}}, "outputs": [{"slot": 1, "layout": 2}]}],
    "kernels": [{"name": "mm", "source": "model.py:3"}], "nodes": [[0, 0, 1, 0, 1]], "results": [[1, 2]]})";
  return lower(read_op_graph(json.replace(json.find(old_text), old_text.size(), new_text)));
}

TEST(OpGraph, LowersAndRuns) {
  EXPECT_EQ(execute(gram(), {{0, {1, 2, 3, 4, 5, 6}}}).results[0], (Values{14, 32, 32, 77}));
}

TEST(OpGraph, AnUnknownOperatorIsOpaque) {
  const Program program = gram(R"("op": "mm")", R"("op": "mine::mystery")");
  const Pass pass(program);
  ASSERT_EQ(length(pass.opaque()), 1);
  EXPECT_EQ(pass.opaque()[0].site.source, "model.py:3");
  EXPECT_EQ(pass.graph().cost.bytes().value, 40);
  expect_error([&] { execute(program, {{0, Values(6)}}); }, "'mine::mystery' is opaque");
}

TEST(OpGraph, CapturedShapesCheckTheInferredOnes) {
  expect_error([] { gram("[2, 2]", "[2, 5]"); }, "give the shape [2, 2], but its output has [2, 5]");
}

TEST(OpGraph, MalformedGraphsAreRefused) {
  expect_error([] { gram("}]", ""); }, "malformed");
  expect_error([] { gram("1, 0, 1]]", "1, 0, 7]]"); }, "refers to storage 7");
  expect_error([] { gram("[1, 3]", "[1, 4]"); }, "mm at model.py:3: a view of shape [3, 2] reaches outside");
  expect_error([] { gram(R"("layout": 1})", R"("layout": 0})"); }, "[2, 3] and [2, 3] cannot be multiplied");
}

/// Squares a pair at each of three steps: `history` has the start and an entry for each step.
Program squarings(const std::string& old_text = "", const std::string& new_text = "") {
  std::string json = R"({"version": 1,
    "layouts": [{"dtype": "f32", "shape": [2]}, {"dtype": "f32", "shape": [4, 2]}, {"dtype": "f32", "shape": [3, 2]},
                {"dtype": "f32", "shape": [3, 2], "offset": 2}, {"dtype": "f32", "shape": [2], "offset": 6}],
    "storages": [0, 1, 0, 0, 0], "externals": [{"storage": 0, "role": "input", "name": "x"}],
    "signatures": [{"op": "clone", "args": {"self": {"slot": 0, "layout": 0}}, "outputs": [{"slot": 1, "layout": 0}]},
                   {"op": "pow", "args": {"self": {"slot": 0, "layout": 0}, "exponent": 2}, "outputs": [{"slot": 1, "layout": 0}]}],
    "loops": [{"steps": 3}],
    "slices": [{"storage": 2, "whole": 1, "layout": 0, "loop": 0, "written": true},
               {"storage": 3, "whole": 1, "layout": 2, "loop": 0, "written": false},
               {"storage": 4, "whole": 1, "layout": 3, "loop": 0, "written": true}],
    "kernels": [{"name": "start"}, {"name": "square", "loop": 0}],
    "nodes": [[0, 0, 1, 0, 2], [1, 1, 1, 3, 4]], "results": [[1, 4]]})";
  return lower(read_op_graph(json.replace(json.find(old_text), old_text.size(), new_text)));
}

TEST(OpGraph, ALoopIsLoweredAsOneStep) {
  const Program program = squarings();
  EXPECT_EQ(length(program.statements), 2);
  EXPECT_EQ(execute(program, {{0, {2, -1}}}).results[0], (Values{256, 1}));
  EXPECT_EQ(Pass(program).graph().cost.bytes().value, 16);
}

TEST(OpGraph, MalformedLoopsAreRefused) {
  expect_error([] { squarings(R"("steps": 3)", R"("steps": 0)"); }, "at least one step");
  expect_error([] { squarings(R"("steps": 3)", R"("steps": 5)"); }, "is no slice of [3, 2]");
  expect_error([] { squarings(R"("storage": 3, "whole": 1)", R"("storage": 3, "whole": 3)"); }, "before the slices");
  expect_error([] { squarings(R"("square", "loop": 0)", R"("square")"); }, "outside the loop");
  expect_error([] { squarings(R"("op": "pow")", R"("op": "mystery")"); }, "cannot be inside a loop");
  expect_error([] { squarings("[1, 1, 1, 3, 4]", "[1, 1, 0, 3, 4]"); }, "in different loops");
  expect_error([] { squarings("[[1, 4]]", "[[4, 0]]"); }, "outside the loop");
}

TEST(Execute, MissingOrMisshapenValuesAreRefused) {
  expect_error([] { execute(gram(), {}); }, "no values are given for 'x'");
  expect_error([] { execute(gram(), {{0, {1, 2}}}); }, "has 6 elements, but 2 are given");
}

}  // namespace
}  // namespace solbound::testing
