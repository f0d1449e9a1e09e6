#include "solbound/diagnose/traced_operators.h"

#include <gtest/gtest.h>

namespace solbound {
namespace {

using Recorded = std::vector<RecordedArgument>;

RecordedArgument strided(const Shape& shape, const Shape& strides, const std::string& type = "float") {
  return {type, {shape}, {strides}};
}
RecordedArgument dense(const Shape& shape, const std::string& type = "float") {
  return strided(shape, dense_strides(shape), type);
}
RecordedArgument without_strides(const Shape& shape) { return {"float", {shape}}; }
RecordedArgument scalar(const std::string& value = "") { return {"Scalar", {}, {}, value}; }

/// A trace of a GPU, written by hand.
class Recording {
 public:
  int add(const std::string& name, const Recorded& arguments, int parent = none) {
    trace_.names.push_back(name);
    trace_.argument_lists.push_back(arguments);
    trace_.host.push_back(
        {.name = length(trace_.names) - 1, .parent = parent, .arguments = length(trace_.argument_lists) - 1});
    return length(trace_.host) - 1;
  }
  void launch(int parent, const std::string& kernel = "kernel") {
    const int event = add(kernel, {}, parent);
    trace_.host[event].kind = HostEvent::Kind::Runtime;
    trace_.device.push_back({.name = trace_.host[event].name, .launch = event, .origin = event});
  }
  void fill(int parent) {
    launch(parent, "Memset");
    trace_.device.back().kind = DeviceEvent::Kind::Fill;
  }
  void lose_last_kernel() { trace_.device.pop_back(); }
  void repeat(int event) { trace_.host.push_back(trace_.host[event]); }
  TracedOperators operators() const { return find_traced_operators(trace_, nullptr, Fp32Policy::Tf32); }
  TracedOperator at(int event) const {
    const TracedOperators found = operators();
    return found.distinct.at(found.of_event[event]);
  }

 private:
  Trace trace_;
};

TracedOperator one_call(const std::string& name, const Recorded& arguments, const std::string& kernel = "kernel") {
  Recording recording;
  recording.launch(recording.add(name, arguments), kernel);
  return recording.at(0);
}

using Moved = std::pair<Int, Int>;

Cost cost_of(const TracedOperator& call) {
  if (!call.counts) throw InputError(call.reason);
  return call.counts->cost;
}
Moved moved(const TracedOperator& call) { return {cost_of(call).read.value, cost_of(call).written.value}; }
Int macs_of(const TracedOperator& call) { return narrow(cost_of(call).work.macs().value); }

TEST(TracedOperators, ACopyInsideALayerIsACallOfItsOwn) {
  Recording recording;
  const int layer = recording.add("aten::linear", {dense({6, 4}), dense({5, 4}), dense({5})});
  const int view = recording.add("aten::t", {dense({5, 4})}, layer);
  const int copy = recording.add("aten::copy_", {dense({6, 4}), strided({6, 4}, {1, 6}), scalar("False")}, layer);
  recording.launch(copy);
  const int product = recording.add(
      "aten::addmm", {dense({5}), dense({6, 4}), strided({4, 5}, {1, 4}), scalar("1"), scalar("1")}, layer);
  const int inner = recording.add("aten::copy_", {dense({6, 5}), dense({5}), scalar("False")}, product);
  recording.repeat(product);
  const TracedOperators found = recording.operators();
  for (const int event : {layer, view, inner}) EXPECT_EQ(found.of_event[event], none);
  EXPECT_EQ(found.of_event.back(), found.of_event[product]);
  EXPECT_EQ(recording.at(copy).kind, OperatorKind::Layout);
  EXPECT_EQ(moved(recording.at(copy)), Moved(96, 96));
  EXPECT_EQ(recording.at(product).operands, "f32[5], f32[6, 4], f32[4, 5]");
  EXPECT_EQ(macs_of(recording.at(product)), 120);
}

TEST(TracedOperators, OperandsCountAtTheirLeast) {
  EXPECT_EQ(moved(one_call("aten::mul", {dense({8, 4}), dense({8, 4})})), Moved(128, 128));
  EXPECT_EQ(moved(one_call("aten::mul_", {dense({8, 4}), strided({8, 4}, {0, 1})})), Moved(144, 128));
  EXPECT_EQ(moved(one_call("aten::mm", {dense({8, 4}), strided({4, 8}, {1, 4})})), Moved(128, 256));
  EXPECT_EQ(moved(one_call("aten::neg", {strided({8, 4}, {1, 1})})), Moved(44, 128));
  EXPECT_EQ(moved(one_call("aten::mul", {dense({8}, "int"), dense({}, "double")})), Moved(32, 32));
  EXPECT_EQ(moved(one_call("aten::neg", {dense({8}), dense({8}, "c10::Half")})), Moved(32, 16));
}

TEST(TracedOperators, WithoutStridesOnlyAKernelShowsThatOperandsAreDense) {
  EXPECT_EQ(moved(one_call("aten::neg", {without_strides({8, 4})})), Moved(4, 128));
  EXPECT_EQ(moved(one_call("aten::neg", {without_strides({8, 4})}, "vectorized_elementwise_kernel<4>")),
            Moved(128, 128));
  const TracedOperator batched = one_call("aten::bmm", {without_strides({2, 3, 4}), without_strides({2, 4, 5})});
  EXPECT_EQ(macs_of(batched), 120);
  EXPECT_EQ(moved(batched), Moved(4 * (24 + 20), 120));
}

TEST(TracedOperators, ListsTakeTheirTypeFromTheKernel) {
  const Recorded parts{{"TensorList", {{2, 3}, {2, 5}}, {{3, 1}, {5, 1}}}, scalar("1")};
  EXPECT_EQ(moved(one_call("aten::cat", parts)), Moved(16, 16));
  EXPECT_EQ(moved(one_call("aten::cat", parts, "CatArrayBatchedCopy<c10::BFloat16, int>")), Moved(32, 32));
  const RecordedArgument list{"TensorList", {{4}, {6}}, {{1}, {1}}};
  EXPECT_EQ(moved(one_call("aten::_foreach_mul_", {list, scalar("3")}, "apply<ScalarFunctor<float, 1>>")),
            Moved(40, 40));
  EXPECT_EQ(moved(one_call("aten::_fused_adamw_", {list, list, list, list}, "apply<AdamMathFunctor<float, 4>>")),
            Moved(160, 120));
}

TEST(TracedOperators, AttentionThatIsLeftOpenIsTakenAtItsLeast) {
  const auto macs = [](const RecordedArgument& mask, const std::string& is_causal) {
    const RecordedArgument rows = dense({1, 2, 8, 4});
    return macs_of(one_call("aten::_scaled_dot_product_efficient_attention",
                            {rows, rows, rows, mask, scalar(), scalar(), scalar(is_causal), {}}));
  };
  EXPECT_EQ(macs({}, "False"), 16 * 64);
  EXPECT_EQ(macs({}, "True"), 16 * 36);
  EXPECT_EQ(macs({}, ""), 16 * 36);
  EXPECT_LE(macs(dense({1, 2, 8, 8}), "False"), 16 * 8);
}

TEST(TracedOperators, AConvolutionsStrideIsReadFromItsBackwardCall) {
  const RecordedArgument input = without_strides({1, 2, 8, 8});
  const RecordedArgument filter = without_strides({5, 2, 3, 3});
  Recording recording;
  recording.launch(recording.add("aten::convolution", {input, filter, {}, scalar(), scalar(), scalar()}));
  EXPECT_NE(recording.at(0).reason.find("stride is not recorded"), std::string::npos);
  const int backward =
      recording.add("aten::cudnn_convolution_backward", {input, without_strides({1, 5, 4, 4}), filter});
  const Int macs = Int{5} * 2 * 11 * 11;
  EXPECT_EQ(macs_of(recording.at(0)), macs);
  EXPECT_EQ(macs_of(recording.at(backward)), macs);
  for (const char* name : {"aten::cudnn_convolution_backward_input", "aten::cudnn_convolution_backward_weight"})
    recording.add(name, {}, backward);
  EXPECT_EQ(macs_of(recording.at(backward)), 2 * macs);
  EXPECT_TRUE(recording.at(backward).is_fitted);
  recording.launch(backward, "dgrad_engine");
  EXPECT_TRUE(recording.at(backward).is_as_written);
  recording.launch(backward, "winogradWgradData4x4");
  EXPECT_FALSE(recording.at(backward).is_as_written);
}

TEST(TracedOperators, ATritonKernelTouchesNoTensorThatIsLargerThanItsPoints) {
  const Recorded arguments{dense({3}, "bool"), dense({64}), dense({16}, "c10::Half"), scalar("16")};
  EXPECT_EQ(moved(one_call("triton_poi_fused_add_0", arguments)), Moved(3, 33));
  EXPECT_EQ(moved(one_call("triton_poi_fused_index_put_0", arguments)), Moved(32, 1));
  EXPECT_EQ(one_call("triton_red_fused_sum_0", arguments).basis, TracedOperator::Basis::BestCase);
}

TEST(TracedOperators, ACustomOperatorKeepsItsOwnKernelsAndGivesUpItsCalls) {
  Recording recording;
  recording.launch(recording.add("mine::fused", {dense({8})}));
  EXPECT_NE(recording.at(0).reason.find("custom"), std::string::npos);
  const int inner = recording.add("aten::zero_", {dense({8})}, 0);
  const TracedOperators found = recording.operators();
  EXPECT_EQ(found.of_event[0], none);
  EXPECT_EQ(found.distinct.at(found.rest_of_event[0]).name, "mine::fused");
  EXPECT_EQ(moved(recording.at(inner)), Moved(0, 32));
}

TEST(TracedOperators, ACallThatHasLostKernelsHasNoBound) {
  Recording recording;
  const int sum = recording.add("aten::sum", {dense({8}), {}});
  recording.launch(sum);
  recording.launch(sum, "cudaLaunchKernel");
  recording.lose_last_kernel();
  const int product = recording.add("aten::mm", {dense({8, 4}), dense({4, 2})});
  recording.fill(product);
  for (const int event : {sum, product}) EXPECT_NE(recording.at(event).reason.find("missing"), std::string::npos);
  recording.launch(product);
  EXPECT_EQ(macs_of(recording.at(product)), 64);
}

TEST(TracedOperators, AShardedTensorCountsAtItsLocalShape) {
  Recording recording;
  const int global = recording.add("aten::mm", {dense({8, 4}), dense({4, 6})});
  const int local = recording.add("aten::mm", {dense({8, 4}), dense({4, 3})}, global);
  recording.launch(local);
  EXPECT_EQ(recording.operators().of_event[global], none);
  EXPECT_EQ(macs_of(recording.at(local)), 96);
}

TEST(TracedOperators, AFillInPlaceNeedsOnlyItsMask) {
  EXPECT_EQ(moved(one_call("aten::masked_fill_", {dense({8, 4}), dense({4}, "bool"), scalar("0")})), Moved(4, 1));
}

TEST(TracedOperators, ArgumentsThatDoNotFitGiveAReason) {
  const RecordedArgument image = dense({1, 2, 8, 8});
  const std::vector<std::pair<std::string, Recorded>> calls{
      {"aten::mm", {}},
      {"aten::mm", {dense({4}), dense({4, 4})}},
      {"aten::mm", {dense({4, 5}), dense({3, 4})}},
      {"aten::add", {dense({4}), dense({5}), scalar("1")}},
      {"aten::add_", {dense({4}), dense({3, 4}), scalar("1")}},
      {"aten::neg", {dense({4}, "c10::complex<float>")}},
      {"aten::neg", {strided({-4}, {1})}},
      {"aten::sum", {dense({4}), scalar("[3]"), scalar("False"), {}}},
      {"aten::cat", {{"TensorList"}, scalar("0")}},
      {"aten::avg_pool2d", {image, scalar("[2, 2]"), scalar("[0, 0]"), scalar("[0, 0]")}}};
  for (const auto& [name, arguments] : calls) {
    const TracedOperator call = one_call(name, arguments);
    EXPECT_FALSE(call.counts) << name;
    EXPECT_FALSE(call.reason.empty()) << name;
  }
}

}  // namespace
}  // namespace solbound
