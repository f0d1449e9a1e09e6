// The rows of docs/limits.md that the readers in C++ keep, and arguments that no framework would accept.
#include <gtest/gtest.h>

#include "expect_error.h"
#include "solbound/diagnose/recorded/call.h"
#include "solbound/ir/parse.h"
#include "solbound/ir/print.h"
#include "solbound/ir/verify.h"
#include "solbound/lower/lower.h"
#include "solbound/trace/builder.h"
#include "solbound/trace/json_trace.h"

namespace solbound::testing {
namespace {

/// With its number in place of each `#`.
std::string times(int count, const std::string& piece) {
  std::string all;
  for (int number = 0; number < count; ++number) {
    for (const char letter : piece) all += letter == '#' ? std::to_string(number) : std::string(1, letter);
  }
  return all;
}

void expect_text_refused(const std::string& text, const std::string& message) {
  expect_error([&] { verify(bind_sizes(parse_program("output y: f32[] " + text))); }, message);
}

TEST(Limits, LoopIr) {
  expect_error([] { parse_program(std::string((256 << 20) + 1, ' ')); }, "limit of 256 MiB");
  expect_text_refused("input x: f32[" + times(16, "1, ") + "1]", "at most 16 axes");
  expect_text_refused("for " + times(24, "i# < 1, ") + "j < 1: y = 0", "at most 24 axes");
  expect_text_refused("for where " + times(101, "0 < 1 and ") + "0 < 1: y = 0", "at most 100 guards");
  expect_text_refused("for: y = " + times(1000, "1 + ") + "1", "at most 1000 terms");
  expect_text_refused(times(5, "loop t# < 2 { "), "nest at most 4 deep");
}

TEST(Limits, CountsFitIn64BitsAndCanBeNegated) {
  expect_text_refused("input x: f32[4294967296, 4294967296]", "64 bits");
  expect_text_refused("for i < 2 where (-9223372036854775807 * i - i) / 3 < 0: y = 0", "64 bits");
  expect_text_refused("size N = -9223372036854775807 - 1", "64 bits");
}

/// One operator on inputs of these shapes. In `arguments`, `@K` is input K.
std::string one_operator(const std::string& op, const std::vector<std::string>& shapes, const std::string& arguments) {
  std::string layouts;
  for (const std::string& shape : shapes) layouts += R"({"dtype": "f32", "shape": )" + shape + "},";
  std::string named = arguments;
  for (auto at = named.find('@'); at != std::string::npos; at = named.find('@'))
    named.replace(at, 2, std::string(R"({"slot": )") + named[at + 1] + R"(, "layout": )" + named[at + 1] + "}");
  const auto list = [](const std::string& items) { return "[" + items.substr(0, items.size() - 1) + "]"; };
  const int count = length(shapes);
  return R"({"version": 1, "layouts": )" + list(layouts) + R"(, "storages": )" + list(times(count, "#,")) +
         R"(, "externals": )" + list(times(count, R"({"storage": #, "role": "input", "name": "x"},)")) +
         R"(, "signatures": [{"op": ")" + op + R"(", "args": {)" + named +
         R"(}, "outputs": []}], "kernels": [{"name": ""}], "nodes": [[0, 0, 1)" + times(count, ", #") + "]]}";
}

void expect_graph_refused(const std::string& json, const std::string& message) {
  expect_error([&] { verify(lower(read_op_graph(json))); }, message);
}

TEST(Limits, OpGraph) {
  expect_graph_refused(R"({"nodes": )" + std::string(100000, '['), "nest more than 16 deep");
  expect_graph_refused(one_operator("neg", {"[" + times(16, "1,") + "1]"}, R"("self": @0)"), "the limit is 16");
  expect_graph_refused(one_operator("neg", {"[72057594037927937]"}, R"("self": @0)"), "limit of 2^56");
  expect_graph_refused(one_operator("neg", {"[1e300]"}, R"("self": @0)"), "in place of a whole number");
  expect_graph_refused(one_operator("tril", {"[2, 2]"}, R"("self": @0, "diagonal": 18446744073709551615)"), "2^56");
  expect_graph_refused(one_operator("arange", {}, R"("end": 1, "step": 0)"), "2^56");
  expect_graph_refused(one_operator("neg", {}, R"("self": [[[[[1]]]]])"), "lists nest more than 4 deep");
  expect_graph_refused(one_operator("neg", {}, times(1000, R"("a#": 0, )") + R"("b": 0)"), "more than 1000 arguments");
  expect_graph_refused(R"({"loops": [{"steps": 1})" + times(16, R"(, {"steps": 1, "parent": #})") + "]}",
                       "loops nest more than 16 deep");
  std::string slices = R"({"layouts": [{"dtype": "f32", "shape": []}], "storages": [0)" + times(65, ", 0") +
                       R"(], "loops": [{"steps": 1}], "slices": [)";
  for (int whole = 0; whole < 65; ++whole) {
    slices += R"({"layout": 0, "loop": 0, "written": false, "whole": )" + std::to_string(whole) + R"(, "storage": )" +
              std::to_string(whole + 1) + "},";
  }
  expect_graph_refused(slices, "slices nest more than 64 deep");
}

TEST(Limits, ADefinitionMayNotGrowWithoutEnd) {
  std::string graph = one_operator("definition", {"[2, 2]"},
                                   R"("operand.0": {"slot": 0, "layout": 1}, "results": [0], "text": )"
                                   R"("input x: f32[4] output y: f32[] for: y = )" +
                                       times(40, "x[") + "0" + times(40, "]") + '"');
  graph.insert(graph.find(R"(], "storages")"), R"(, {"dtype": "f32", "shape": [4]})");
  expect_graph_refused(graph, "more than 100000 terms");
}

TEST(Limits, DistancesBetweenTooManyPointsAreOpaque) {
  const Program program = lower(read_op_graph(one_operator("_pdist_forward", {"[10001, 2]"}, R"("self": @0, "p": 2)")));
  ASSERT_EQ(length(program.statements), 1);
  EXPECT_EQ(program.statements[0].call->builtin, Builtin::Opaque);
}

TEST(Limits, NamesakesGetShortNames) {
  Program program;
  program.tensors.assign(2000, {make_type(DType::F32, {}), Role::Input, none, "x"});
  EXPECT_EQ(Printer(program).name(1999), "x__1999");
}

TEST(Lowerings, RefuseArgumentsThatDoNotFit) {
  const std::string window = R"("input": @0, "weight": @1, "stride": 1, "padding": 0, )";
  const std::string unfit = "do not have the axes or the lengths";
  expect_graph_refused(one_operator("convolution", {"[1, 2, 5]", "[2, 2, 3]"}, window + R"("groups": 0)"), "positive");
  expect_graph_refused(one_operator("convolution", {"[1, 2, 5, 5]", "[2, 2, 3]"}, window + R"("groups": 1)"), unfit);
  expect_graph_refused(one_operator("convolution", {"[1, 2]", "[2, 2, 3]"}, window + R"("groups": 1)"), "its window");
  expect_graph_refused(one_operator("convolution", {"[1, 2, 5]", "[2, 2, 4294967296]"},
                                    window + R"("groups": 1, "dilation": 4294967296)"),
                       "64 bits");
  expect_graph_refused(one_operator("embedding", {"[4]", "[2]"}, R"("weight": @0, "indices": @1)"), "has no axis 1");
  expect_graph_refused(one_operator("constant_pad_nd", {"[4]"}, R"("self": @0, "pad": [1])"), unfit);
  expect_graph_refused(one_operator("cat", {"[4]"}, R"("tensors": [@0, null], "dim": 0)"), "left out");
  expect_graph_refused(one_operator("rms_norm_backward", {"[4]"}, R"("input": @0)"), unfit);
  expect_graph_refused(
      one_operator("upsample_nearest1d", {"[1, 1, 4]"}, R"("self": @0, "output_size": [8], "scales": 1e-300)"), "2^56");
}

Trace read_whole(std::string_view text) {
  return read_json_trace([&] { return std::exchange(text, {}); });
}

TEST(Limits, TraceJsonIsReadUpToThem) {
  const std::string first = R"([{"ph": "X", "cat": "kernel", "name": "gemm", "ts": 0, "dur": 1}, {"name": )";
  const Trace deep = read_whole(first + std::string(100000, '['));
  EXPECT_EQ(length(deep.device), 1);
  EXPECT_NE(deep.warnings[0].find("nested more than 256 deep"), std::string::npos);
  EXPECT_NE(read_whole(first + '"' + std::string((16 << 20) + 1, 'x')).warnings[0].find("longer than 16 MiB"),
            std::string::npos);
}

TEST(Limits, ATracedUpdateOfOverlappingElementsHasNoBound) {
  const std::vector<RecordedArgument> arguments{{"float", {{3, 4, Int{1} << 56}}, {{20, 5, 7}}}};
  const recorded::ConvolutionOutputs outputs;
  recorded::RecordedCall call{"aten::relu_", arguments, {}, outputs};
  expect_error([&] { recorded::lower_call(call); }, "overlaps itself");
}

TEST(Limits, Timeline) {
  TraceBuilder builder("test");
  builder.add_device(DeviceEvent::Kind::Kernel, std::string(100000, 'x'), 0, 0, {0, 1});
  EXPECT_EQ(builder.finish().names[0].size(), 65536U);
  for (int depth = 0; depth <= 10000; ++depth) builder.add_host(HostEvent::Kind::Operator, "f", 0, {0, 1});
  expect_error([&] { builder.finish(); }, "nest deeper than the limit of 10000");
  builder = TraceBuilder("test");
  for (Int device = 0; device < 4096; ++device) builder.describe_device(device, {});
  expect_error([&] { builder.describe_device(4096, {}); }, "limit of 4096 devices");
  builder.count_other(200'000'000);
  expect_error([&] { builder.add_step("step", {0, 1}); }, "limit of 200000000 events");
}

}  // namespace
}  // namespace solbound::testing
