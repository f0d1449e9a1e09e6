#include "solbound/diagnose/traced_operators.h"

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <tuple>
#include <utility>

#include "solbound/diagnose/recorded/call.h"
#include "solbound/ir/parse.h"
#include "solbound/trace/names.h"
#include "solbound/trace/serving.h"

namespace solbound {
namespace {

/// On a CPU, an operator that spends less than this outside the events inside it only dispatches.
constexpr Nanoseconds longest_dispatch = 100e3;

/// The element type that a kernel of `cat` or of a list operator is compiled for.
std::optional<DType> type_in_kernel_name(std::string_view kernel) {
  for (const auto& [opaque, dtype] : {std::pair("OpaqueType<2", DType::I16), std::pair("OpaqueType<4", DType::I32),
                                      std::pair("OpaqueType<8", DType::I64)}) {
    if (kernel.find(opaque) != std::string_view::npos) return dtype;
  }
  // A copy may be between two types.
  const std::size_t family = std::min(kernel.find("CatArrayBatchedCopy"), kernel.find("Functor<"));
  if (family == std::string_view::npos || kernel.find("CopyFunctor") != std::string_view::npos) return {};
  kernel.remove_prefix(kernel.find('<', family) + 1);
  return recorded::recorded_type(kernel.substr(0, kernel.find(',')));
}

bool have_other_shapes(const std::vector<RecordedArgument>& inner, const std::vector<RecordedArgument>& outer) {
  for (std::size_t k = 0; k < std::min(inner.size(), outer.size()); ++k) {
    if (!inner[k].shapes.empty() && !outer[k].shapes.empty() && inner[k].shapes != outer[k].shapes) return true;
  }
  return false;
}

/// Operators that take a sparse tensor apart, and kernels that compute on one.
bool shows_sparse_operand(std::string_view name) {
  constexpr std::array parts{"aten::_values", "aten::_indices", "aten::_nnz",         "aten::values",
                             "aten::indices", "aten::coalesce", "aten::crow_indices", "aten::ccol_indices"};
  return std::ranges::find(parts, name) != parts.end() || mentions(name, "sparse") || mentions(name, "csrm");
}

/// PyTorch's pointwise kernels and copies load every operand. Others may skip work by an index or a mask.
bool may_skip_by_data(OperatorKind kind, const Program& program) {
  if (kind == OperatorKind::Pointwise || kind == OperatorKind::Layout) return false;
  return std::ranges::any_of(
      program.tensors, [](const Tensor& tensor) { return tensor.is_external() && !is_float(tensor.type->dtype); });
}

OperatorKind kind_of(const Pass& pass) {
  const Work& work = pass.graph().cost.work;
  if (work.macs().value > 0) return OperatorKind::Contraction;
  if (work.vector_ops().value == 0) return OperatorKind::Layout;
  const auto reduces = [](const Statement& each) { return !each.nest || each.nest->combine != Combine::Assign; };
  return std::ranges::any_of(pass.program().statements, reduces) ? OperatorKind::Reduction : OperatorKind::Pointwise;
}

OperatorKind kind_of_compiled(std::string_view kernel) {
  if (kernel.starts_with("triton_tem")) return OperatorKind::Contraction;
  return kernel.starts_with("triton_red") || kernel.starts_with("triton_per") ? OperatorKind::Reduction
                                                                              : OperatorKind::Pointwise;
}

TracedOperator::Basis basis_of(const std::set<recorded::Doubt>& doubts) {
  using enum recorded::Doubt;
  if (doubts.contains(Mask) || doubts.lower_bound(NoLengths) != doubts.end()) return TracedOperator::Basis::BestCase;
  return doubts.contains(Lengths) ? TracedOperator::Basis::Likely : TracedOperator::Basis::Recorded;
}

class OperatorFinder {
 public:
  OperatorFinder(const Trace& trace, const RatedDevice* device)
      : trace_(trace),
        device_(device),
        events_(trace.host.size()),
        steps_(serving_steps_around(trace)),
        convolution_outputs_(recorded::find_convolution_outputs(trace)) {
    found_.of_event.assign(trace.host.size(), none);
    found_.rest_of_event = found_.of_event;
    for (const std::string& name : trace.names) engines_.push_back(recorded::find_engine_schema(name));
  }

  TracedOperators run() {
    survey();
    // The outermost operator with a bound is a call.
    for (int k = 0; k < length(events_); ++k) {
      const int outer = events_[k].outer;
      events_[k].is_in_call = outer != none && (events_[outer].is_in_call || found_.of_event[outer] != none);
      if (is_operator(k) && !events_[k].is_in_call && may_have_bound(k) && has_bound(k))
        found_.of_event[k] = position(k);
    }
    // What is left of the work belongs to the innermost operator around it.
    for (int k = length(events_) - 1; k >= 0; --k) {
      const Facts& facts = events_[k];
      if (!is_operator(k) || facts.is_in_call) continue;
      if (found_.of_event[k] == none && works_itself(k))
        (facts.holds_calls ? found_.rest_of_event : found_.of_event)[k] = position(k);
      if (facts.outer != none && (facts.holds_calls || found_.of_event[k] != none))
        events_[facts.outer].holds_calls = true;
    }
    for (const recorded::Doubt doubt : doubts_) found_.assumptions.push_back(recorded::assumption(doubt));
    return std::move(found_);
  }

 private:
  struct Facts {
    /// The innermost operator around the event.
    int outer = none;
    /// Outside the events inside it.
    Nanoseconds own_time = 0;
    recorded::Evidence evidence;
    bool launches_kernels = false;
    /// These two count what the operators inside it do.
    bool uses_device = false;
    bool has_kernel = false;
    bool has_strided_kernel = false;
    bool is_in_call = false;
    bool holds_calls = false;
  };
  struct Analysis {
    int position = none;
    /// An operator without a bound waits here, since it gets a position only if it does work of its own.
    std::unique_ptr<TracedOperator> waiting;
  };

  bool is_operator(int event) const { return trace_.host[event].kind == HostEvent::Kind::Operator; }
  std::string_view name_of(int event) const { return trace_.names[trace_.host[event].name]; }
  const std::vector<RecordedArgument>& arguments_of(int event) const {
    static const std::vector<RecordedArgument> unrecorded;
    const int list = trace_.host[event].arguments;
    return list == none ? unrecorded : trace_.argument_lists[list];
  }

  void survey() {
    const bool has_strides = std::ranges::any_of(trace_.argument_lists, [](const auto& list) {
      return !list.empty() && !list[0].strides.empty() && !list[0].strides[0].empty();
    });
    for (int k = 0; k < length(events_); ++k) {
      events_[k].evidence.file_has_strides = has_strides;
      const HostEvent& event = trace_.host[k];
      events_[k].own_time = event.span.duration();
      if (event.parent != none) {
        events_[event.parent].own_time -= event.span.duration();
        events_[k].outer = is_operator(event.parent) ? event.parent : events_[event.parent].outer;
      }
      if (is_operator(k)) note_operator(k);
    }
    for (const DeviceEvent& event : trace_.device) {
      const int launcher =
          event.origin == none || is_operator(event.origin) ? event.origin : events_[event.origin].outer;
      if (launcher != none) note_kernel(event, launcher);
    }
    note_missing_kernels();
  }

  /// A file that was trimmed, or whose capture ended early, can keep the fill before a product and lose the product.
  void note_missing_kernels() {
    std::vector<bool> has_run(events_.size());
    for (const DeviceEvent& event : trace_.device) {
      if (event.launch != none) has_run[event.launch] = true;
    }
    for (int k = 0; k < length(events_); ++k) {
      if (events_[k].uses_device && !events_[k].has_kernel) {
        const recorded::Schema* schema = schema_of(k);
        events_[k].evidence.lacks_kernels = schema != nullptr && schema->kind == OperatorKind::Contraction;
      }
      if (trace_.host[k].kind != HostEvent::Kind::Runtime || has_run[k] || !mentions(name_of(k), "launch")) continue;
      for (int outer = events_[k].outer; outer != none; outer = events_[outer].outer)
        events_[outer].evidence.lacks_kernels |= events_[outer].uses_device;
    }
  }

  void note_operator(int event) {
    const recorded::OperatorName name(name_of(event));
    const int outer = events_[event].outer;
    const recorded::OperatorName around(outer == none ? "" : name_of(outer));
    events_[event].evidence.may_copy_to_itself = name.stem == "copy" && trace_.device.empty() && around.stem.empty();
    note_algorithm(name_of(event), event, recorded::algorithm_of_operator);
    note_for_engines(event);
    if (outer == none) return;
    note_sparse(name_of(event), outer);
    Facts& facts = events_[outer];
    facts.evidence.delegates |= around.is_for_each && name.stem == around.stem;
    facts.evidence.delegates |=
        name_of(event) == "PythonSubclass" ||
        (name_of(event) == name_of(outer) && have_other_shapes(arguments_of(event), arguments_of(outer)));
    facts.evidence.forms_input_gradient |= name.stem.ends_with("convolution_backward_input");
    facts.evidence.forms_weight_gradient |= name.stem.ends_with("convolution_backward_weight");
  }

  void note_for_engines(int event) {
    const recorded::EngineSchema* engine = engine_of(event);
    if (engine != nullptr && engine->recipe == "store")
      cache_type_ = recorded::type_of_cache(*engine, arguments_of(event));
    if (is_attention(event)) events_[event].evidence.narrow_type = cache_type_;
    const recorded::Schema* schema = is_in_engine_call(event) ? schema_of(event) : nullptr;
    const bool is_product = engine != nullptr ? engine->kind == OperatorKind::Contraction
                                              : schema != nullptr && schema->kind == OperatorKind::Contraction;
    if (engine == nullptr && !is_product) return;
    for (int outer = events_[event].outer; outer != none; outer = events_[outer].outer) {
      if (is_attention(outer)) events_[outer].evidence.narrow_type = cache_type_;
      // The ATen products inside a layer of experts or of attention are its side work, as a router is.
      if (engine_of(outer) != nullptr && engine_of(outer)->has_option("wrapper") && is_product)
        events_[outer].evidence.delegates |= engine != nullptr || engine_of(outer)->recipe == "product";
    }
  }

  bool is_in_engine_call(int event) const {
    while (event != none && engine_of(event) == nullptr) event = events_[event].outer;
    return event != none;
  }

  void note_kernel_for_engines(std::string_view kernel, int launcher) {
    for (int k = launcher; k != none; k = events_[k].outer) {
      if (engine_of(k) == nullptr) continue;
      recorded::Evidence& evidence = events_[k].evidence;
      if (is_attention(k)) evidence.has_window |= mentions(kernel, "sliding");
      if (!engine_of(k)->has_option("recast")) continue;
      if (mentions(kernel, "e2m1") || mentions(kernel, "fp4")) evidence.narrow_type = DType::F4;
      if (!evidence.narrow_type && (mentions(kernel, "e4m3") || mentions(kernel, "fp8")))
        evidence.narrow_type = DType::F8E4M3;
    }
  }

  /// Where a file has strides, their absence shows which operands are sparse.
  void note_sparse(std::string_view inner, int outer) {
    if (events_[outer].evidence.file_has_strides || !shows_sparse_operand(inner)) return;
    for (; outer != none; outer = events_[outer].outer) events_[outer].evidence.has_sparse_operand = true;
  }

  void note_algorithm(std::string_view inner, int outer, recorded::Algorithm (*algorithm_of)(std::string_view)) {
    for (; outer != none && name_of(outer).starts_with("aten::"); outer = events_[outer].outer) {
      recorded::Algorithm& known = events_[outer].evidence.algorithm;
      if (mentions(name_of(outer), "conv")) known = std::max(known, algorithm_of(inner));
    }
  }

  void note_kernel(const DeviceEvent& event, int launcher) {
    const std::string_view kernel = trace_.names[event.name];
    const bool is_kernel = event.kind == DeviceEvent::Kind::Kernel;
    events_[launcher].launches_kernels |= is_kernel;
    note_sparse(kernel, launcher);
    note_kernel_for_engines(kernel, launcher);
    if (is_kernel) note_algorithm(kernel, launcher, recorded::algorithm_of_kernel);
    // PyTorch picks these only for operands that are contiguous.
    const bool is_dense = is_kernel ? kernel.find("vectorized_elementwise_kernel") != std::string_view::npos
                                    : event.kind == DeviceEvent::Kind::CopyWithin;
    for (int k = launcher; k != none && name_of(k).starts_with("aten::"); k = events_[k].outer) {
      events_[k].uses_device = true;
      events_[k].has_kernel |= is_kernel;
      events_[k].has_strided_kernel |= !is_dense;
      events_[k].evidence.has_dense_operands = !events_[k].has_strided_kernel;
    }
    recorded::Evidence& evidence = events_[launcher].evidence;
    evidence.forms_input_gradient |= kernel.find("layer_norm_grad_input") != std::string_view::npos;
    if (std::ranges::count(arguments_of(launcher), "TensorList", &RecordedArgument::type) == 0) return;
    const DType dtype = type_in_kernel_name(kernel).value_or(DType::F8E4M3);
    if (!evidence.list_type || bits(dtype) < bits(*evidence.list_type)) evidence.list_type = dtype;
  }

  const recorded::Schema* schema_of(int event) const {
    return recorded::find_schema(recorded::OperatorName(name_of(event)), length(arguments_of(event)));
  }

  const recorded::EngineSchema* engine_of(int event) const { return engines_[trace_.host[event].name]; }

  const StatedOperator* stated_of(int event) const {
    const auto found = trace_.stated.find(trace_.host[event].arguments);
    return found == trace_.stated.end() ? nullptr : &found->second;
  }

  bool may_have_bound(int event) const {
    if (engine_of(event) != nullptr) return !events_[event].evidence.delegates;
    return stated_of(event) != nullptr || is_inductor_kernel(name_of(event)) ||
           (!events_[event].evidence.delegates && schema_of(event) != nullptr);
  }

  bool works_itself(int event) const {
    const Facts& facts = events_[event];
    if (facts.evidence.delegates && engine_of(event) == nullptr) return false;
    if (!trace_.device.empty()) return facts.launches_kernels || (facts.evidence.lacks_kernels && !facts.holds_calls);
    if (stated_of(event) != nullptr) return true;
    const recorded::OperatorName name(name_of(event));
    if (name.stem.empty()) return facts.own_time > longest_dispatch && !name_of(event).starts_with("autograd::engine");
    return (!facts.holds_calls || facts.own_time > longest_dispatch) && !recorded::does_no_work(name);
  }

  void note_assumptions(const Pass& pass) {
    for (const Assumption& each : pass.assumptions()) {
      if (std::ranges::count(found_.assumptions, each.text, &Assumption::text) == 0) found_.assumptions.push_back(each);
    }
  }

  TracedOperator analyse(int event, const StatedOperator& stated) {
    TracedOperator result{.name = std::string(name_of(event)),
                          .operands = stated.operands,
                          .reason = stated.reason,
                          .is_fitted = stated.is_fitted};
    if (stated.op_graph.empty() && stated.loops.empty()) return result;
    try {
      const Pass pass(stated.loops.empty() ? lower(read_op_graph(stated.op_graph)) : parse_program(stated.loops));
      if (!pass.opaque().empty()) fail("{} has no definition", pass.opaque()[0].name);
      result.kind = kind_of(pass);
      result.take_figures(pass, device_);
      note_assumptions(pass);
    } catch (const InputError& error) {
      result.reason = error.what();
    }
    return result;
  }

  TracedOperator analyse(int event) {
    if (const StatedOperator* stated = stated_of(event)) return analyse(event, *stated);
    recorded::RecordedCall call{name_of(event), arguments_of(event), events_[event].evidence, convolution_outputs_};
    if (step_of(event) != none) call.step = trace_.names[step_of(event)];
    TracedOperator result{std::string(call.full_name), recorded::operands_text(call.recorded)};
    if (call.schema != nullptr) result.kind = call.schema->kind;
    if (call.engine != nullptr) result.kind = call.engine->kind;
    if (is_inductor_kernel(call.full_name)) result.kind = kind_of_compiled(call.full_name);
    try {
      if (events_[event].evidence.delegates)
        fail("the operators inside it hold its products, and the rest has no definition");
      const Pass pass(recorded::lower_call(call));
      result.is_fitted = call.doubts.contains(recorded::Doubt::Geometry);
      result.basis = basis_of(call.doubts);
      result.is_as_written =
          !call.doubts.contains(recorded::Doubt::Transform) && !may_skip_by_data(result.kind, pass.program());
      result.take_figures(pass, device_);
      if (device_ != nullptr && *call.doubts.rbegin() >= recorded::Doubt::Inductor) {
        const std::optional<Pass> least(std::move(call.least));
        result.take_floor(least ? &*least : nullptr, *device_);
      }
      doubts_.merge(call.doubts);
      note_assumptions(pass);
    } catch (const InputError& error) {
      result.reason = error.what();
    }
    return result;
  }

  /// Only attention depends on its step.
  NameId step_of(int event) const { return is_attention(event) ? steps_[event] : none; }
  bool is_attention(int event) const { return engine_of(event) != nullptr && engine_of(event)->recipe == "attention"; }

  Analysis& analysis(int event) {
    const HostEvent& host = trace_.host[event];
    const auto [entry, is_new] =
        analyses_.try_emplace({host.name, host.arguments, events_[event].evidence, step_of(event)});
    if (is_new) entry->second.waiting = std::make_unique<TracedOperator>(analyse(event));
    return entry->second;
  }

  bool has_bound(int event) {
    const Analysis& known = analysis(event);
    return (known.waiting ? *known.waiting : found_.distinct[known.position]).counts.has_value();
  }

  int position(int event) {
    Analysis& known = analysis(event);
    if (known.waiting) {
      known.position = length(found_.distinct);
      found_.distinct.push_back(std::move(*std::exchange(known.waiting, nullptr)));
    }
    return known.position;
  }

  const Trace& trace_;
  const RatedDevice* device_;
  std::vector<Facts> events_;
  /// By host event, as `serving_steps_around`.
  std::vector<NameId> steps_;
  recorded::ConvolutionOutputs convolution_outputs_;
  /// By name.
  std::vector<const recorded::EngineSchema*> engines_;
  /// Of the last cache that was written.
  std::optional<DType> cache_type_;
  std::map<std::tuple<NameId, int, recorded::Evidence, NameId>, Analysis> analyses_;
  std::set<recorded::Doubt> doubts_;
  TracedOperators found_;
};

}  // namespace

TracedOperators find_traced_operators(const Trace& trace, const Device* device, Fp32Policy policy) {
  if (device == nullptr) return OperatorFinder(trace, nullptr).run();
  const RatedDevice rated(*device, policy);
  return OperatorFinder(trace, &rated).run();
}

}  // namespace solbound
