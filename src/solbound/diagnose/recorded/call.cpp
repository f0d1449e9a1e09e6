#include "solbound/diagnose/recorded/call.h"

#include <algorithm>
#include <array>

#include "solbound/support/text.h"
#include "solbound/trace/names.h"

namespace solbound::recorded {
namespace {

Argument list_of(const std::vector<Argument>& items) { return {items}; }

void complete_attention(RecordedCall& call) {
  constexpr int rows = 2;
  const auto narrow_to = [&](const std::string& name, Int count) {
    if (call.has(name)) call.arguments[name] = {call.graph.narrowed(call.tensor(name), rows, count)};
  };
  const Shape query = call.shape("query");
  for (const char* name : {"key", "value"}) {
    const Int heads = call.shape(name)[1];
    if (heads == 0 || query[1] % heads != 0) fail("the heads of '{}' do not divide those of the query", name);
  }
  if (call.has("mask")) {
    call.doubts.insert(Doubt::Mask);
    call.arguments.erase("mask");
    for (const char* name : {"key", "value"}) narrow_to(name, 1);
  } else if (call.flag("is_causal") && mentions(call.name.stem, "flash") && !mentions(call.name.stem, "cpu")) {
    // These kernels align the triangle with the last query, so that the first ones may see no key.
    for (const char* name : {"query", "grad_out"}) narrow_to(name, call.shape("key")[rows]);
  }
  call.arguments["scale"] = {0.5};
  call.arguments["dropout"] = {0.0};
  if (call.has("grad_out")) call.arguments["gradients"] = list_of({call.arguments["grad_out"]});
}

void complete_layer_norm(RecordedCall& call) {
  const Shape input = call.shape("input");
  if (!call.has("normalized_shape"))
    call.set("normalized_shape", call.has("weight") ? call.shape("weight") : Shape{input.back()});
  if (call.integers("normalized_shape").size() > input.size()) fail("it normalises more axes than there are");
  if (!call.has("eps")) call.arguments["eps"] = {1.0};
  if (call.schema->target != "rms_norm_backward") return;
  call.arguments["gradients"] = list_of({call.arguments["grad_out"]});
  call.arguments["saved"] = list_of({{}, call.arguments["rstd"]});
}

/// Statistics that are at hand cost less than those of the batch.
void complete_batch_norm(RecordedCall& call) {
  const std::string mode = call.has("grad_out") ? "train" : "training";
  if (!call.has(mode)) call.arguments[mode] = {!call.has("running_var")};
  if (!call.arguments.contains("output_mask")) call.set("output_mask", {1, 1, 1});
  const auto require = [&](const char* name) {
    if (call.shape(name) != Shape{call.shape("input")[1]}) fail("'{}' does not fit its input", name);
  };
  if (!call.flag(mode)) std::ranges::for_each(std::array{"running_mean", "running_var"}, require);
  if (call.flag("train")) std::ranges::for_each(std::array{"save_mean", "save_invstd"}, require);
}

/// The lowerings trust their framework for these.
void check_arguments(const RecordedCall& call) {
  constexpr Int largest = Int{1} << 31;
  for (const char* name :
       {"stride", "dilation", "kernel_size", "group", "output_size", "num_weights", "k", "padding"}) {
    for (const Int value : call.integers(name)) {
      if (value < (std::string_view(name) == "padding" ? 0 : 1) || value > largest) fail("'{}' is {}", name, value);
    }
  }
  const auto require_same_rank = [&](const char* first, const char* second) {
    if (call.has(first) && call.has(second) && call.shape(first).size() != call.shape(second).size())
      fail("'{}' does not fit '{}'", first, second);
  };
  const std::string_view target = call.schema->target;
  if (target == "gather" || target == "scatter_add") require_same_rank("index", "self");
  if (mentions(target, "pool")) require_same_rank("grad_output", "self");
  require_same_rank("grad_out", "input");
  if (target == "embedding_dense_backward" && call.shape("grad_output").size() != call.shape("indices").size() + 1)
    fail("its gradient does not fit its indices");
  if (target.starts_with("upsample") && (call.integers("output_size").size() != 2 || volume(call.shape("self")) == 0))
    fail("it has no output size");
  if (call.has("output_mask") && length(call.integers("output_mask")) < call.schema->results)
    fail("'output_mask' is too short");
}

void check_parts(const RecordedCall& call) {
  if (call.recorded[0].type != "TensorList") fail("'tensors' is not recorded as a list");
  std::set<std::size_t> ranks;
  for (const Shape& shape : call.recorded[0].shapes) {
    if (shape != Shape{0}) ranks.insert(shape.size());
  }
  if (ranks.size() > 1 || ranks.contains(0)) fail("its parts do not fit together");
}

/// Brings the arguments into the form that the lowering takes, with what is not recorded at its least.
void complete(RecordedCall& call) {
  const std::string_view target = call.schema->target;
  if (target.starts_with("convolution")) complete_convolution(call);
  if (target.starts_with("attention")) complete_attention(call);
  if (mentions(target, "layer_norm") || target.starts_with("rms_norm")) complete_layer_norm(call);
  if (mentions(target, "batch_norm")) complete_batch_norm(call);
  if (target == "cat") check_parts(call);
  if (mentions(target, "softmax") && !call.has("dim")) {
    const Shape shape = call.shape(call.has("self") ? "self" : "output");
    call.arguments["dim"] = {Int{std::ranges::min_element(shape) - shape.begin()}};
  }
  if (mentions(target, "norm_backward") && !call.has("output_mask")) {
    call.doubts.insert(Doubt::Gradients);
    const bool for_input = call.evidence.forms_input_gradient || !call.has("weight");
    call.set("output_mask", for_input ? Shape{1, 0, 0} : with(Shape(3), call.schema->results - 1, 1));
  }
  // Text is never recorded. A quotient that is rounded keeps the type of its integers.
  if (target == "div" && call.recorded.size() > 2 && call.recorded[2].type.empty())
    call.arguments["rounding_mode"] = {std::string("trunc")};
  check_arguments(call);
}

/// One tensor's step of a fused optimiser, in its plainest form.
void step_optimiser(RecordedCall& call) {
  if (call.has("found_inf")) fail("it skips the step when a gradient has overflowed");
  CallGraph& graph = call.graph;
  const Argument rate{0.5};
  const Argument gradient{call.tensor("grads")};
  const Argument weight{call.tensor("self")};
  if (call.schema->target == "sgd") {
    graph.update("add", {{"self", weight}, {"other", gradient}, {"alpha", rate}});
    return;
  }
  const Argument mean{call.tensor("exp_avgs")};
  const Argument square{call.tensor("exp_avg_sqs")};
  graph.update("lerp", {{"self", mean}, {"end", gradient}, {"weight", rate}});
  graph.update("addcmul", {{"self", square}, {"tensor1", gradient}, {"tensor2", gradient}, {"value", rate}});
  const Argument root{graph.value("sqrt", {{"self", square}})};
  graph.update("addcdiv", {{"self", weight}, {"tensor1", mean}, {"tensor2", root}, {"value", rate}});
}

void apply_squared_error(RecordedCall& call) {
  CallGraph& graph = call.graph;
  const Argument error{graph.value("sub", {{"self", call.arguments["self"]}, {"other", call.arguments["target"]}})};
  const Operand product =
      graph.value("mul", {{"self", error}, {"other", call.has("grad_output") ? call.arguments["grad_output"] : error}});
  graph.keep(call.flag("reduction") ? graph.value("sum", {{"self", {product}}}) : product);
}

bool may_be_idle_copy(const RecordedCall& call) {
  if (call.schema->target != "copy" || !call.evidence.may_copy_to_itself) return false;
  const RecordedArgument& to = call.recorded[0];
  const RecordedArgument& from = call.recorded[1];
  return to.type == from.type && to.shapes == from.shapes && to.strides == from.strides;
}

void apply(RecordedCall& call) {
  const std::string_view target = call.schema->target;
  complete(call);
  if (target == "adam" || target == "sgd") {
    step_optimiser(call);
  } else if (target.starts_with("mse_loss")) {
    apply_squared_error(call);
  } else if (may_be_idle_copy(call)) {
    call.doubts.insert(Doubt::SelfCopy);
  } else if (target == "masked_fill" && call.name.is_in_place) {
    call.doubts.insert(Doubt::Mask);
    call.graph.keep(call.graph.value("any", {{"self", call.arguments["mask"]}}));
  } else if (call.name.is_in_place) {
    call.graph.update(target, call.arguments);
  } else {
    const Shape wanted = call.integers("output_mask");
    const Outputs outputs = call.graph.apply(target, call.arguments, call.result_type);
    for (int k = 0; k < std::min(length(outputs), call.schema->results); ++k) {
      const std::optional<Operand>& output = outputs[k];
      if (output && (wanted.empty() || wanted[k] != 0)) call.graph.keep(*output);
    }
  }
}

}  // namespace

Program lower_call(RecordedCall& call) {
  if (call.name.stem.empty() && call.engine == nullptr && !is_inductor_kernel(call.full_name))
    fail("it is custom or compiled code, with no definition; see --define");
  if (call.recorded.empty()) fail("its shapes are not recorded; profile with record_shapes=True");
  if (call.schema == nullptr && call.engine == nullptr && !call.name.stem.empty()) fail("it has no definition");
  if (call.evidence.lacks_kernels) fail("some of its kernels are missing from the file");
  if (call.evidence.has_sparse_operand) fail("what runs inside it shows that an operand is sparse");
  if (call.engine != nullptr) {
    apply_engine_call(call);
  } else if (call.schema == nullptr) {
    apply_inductor_kernel(call);
  } else if (call.name.is_for_each || call.schema->target == "adam" || call.schema->target == "sgd") {
    for (int item = 0; item < std::max(length(call.recorded[0].shapes), 1); ++item) {
      bind_arguments(call, item);
      apply(call);
    }
  } else {
    bind_arguments(call);
    apply(call);
  }
  if (call.graph.shares_operands()) call.doubts.insert(Doubt::Identity);
  call.doubts.insert(Doubt::Overlap);
  return call.graph.finish(std::string(call.full_name));
}

}  // namespace solbound::recorded
