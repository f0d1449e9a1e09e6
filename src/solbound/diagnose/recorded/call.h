#pragma once

#include <compare>
#include <map>
#include <optional>
#include <set>
#include <string_view>
#include <vector>

#include "solbound/diagnose/recorded/algorithms.h"
#include "solbound/diagnose/recorded/call_graph.h"
#include "solbound/diagnose/recorded/engine_schemas.h"
#include "solbound/diagnose/recorded/schemas.h"
#include "solbound/einsum/pass.h"
#include "solbound/trace/trace.h"

namespace solbound::recorded {

/// What the events around a call and the names of its kernels say, beyond its arguments.
struct Evidence {
  /// Of the tensors in lists, whose types are never recorded.
  std::optional<DType> list_type;
  /// Of attention, the type of the last cache that was written. Of a product, the narrowest that its kernels name.
  std::optional<DType> narrow_type;
  /// A kernel's name shows that attention is local.
  bool has_window = false;
  /// Its work is in the calls inside it: a list run tensor by tensor, the local parts of a tensor subclass, or the
  /// products that a wrapper calls.
  bool delegates = false;
  bool file_has_strides = false;
  bool has_dense_operands = false;
  bool has_sparse_operand = false;
  bool forms_input_gradient = false;
  bool forms_weight_gradient = false;
  /// Of a convolution.
  Algorithm algorithm = Algorithm::Unseen;
  /// The file has only a part of what the call ran on the device.
  bool lacks_kernels = false;
  /// Nothing shows that the source and the destination of a copy differ.
  bool may_copy_to_itself = false;

  auto operator<=>(const Evidence&) const = default;
};

/// By the shapes of a convolution's input and filter, the smallest output that a backward call has had for them.
using ConvolutionOutputs = std::map<std::pair<Shape, Shape>, Shape>;

/// What a trace can leave open. `assumption` words each.
enum class Doubt : std::uint8_t {
  Identity,
  Overlap,
  Strides,
  Values,
  ListType,
  Mask,
  Gradients,
  Geometry,
  Transform,
  SelfCopy,
  // With these, the counts are the usual reading of the file, and the hard floor is that of `RecordedCall::least`.
  Inductor,
  Lengths,
  Padding,
  Recast,
  // With these too, but the counts are those of the best case.
  NoLengths,
  NoPoints,
  Routing,
};
Assumption assumption(Doubt doubt);

/// A recorded call on its way to the lowerings.
struct RecordedCall {
  std::string_view full_name;
  const std::vector<RecordedArgument>& recorded;
  Evidence evidence;
  const ConvolutionOutputs& convolution_outputs;
  /// The annotation of the serving step around it, or empty.
  std::string_view step;
  OperatorName name{full_name};
  const Schema* schema = find_schema(name, length(recorded));
  const EngineSchema* engine = find_engine_schema(full_name);
  CallGraph graph;
  Arguments arguments;
  /// The type of an `out=` tensor.
  std::optional<DType> result_type;
  std::set<Doubt> doubts;
  /// What it does for certain, if its doubts allow less than `graph`. Without this, nothing is certain.
  std::optional<Program> least;

  bool has(std::string_view argument) const;
  // These throw an InputError if the argument is something else.
  Operand tensor(std::string_view argument) const;
  Shape shape(std::string_view argument) const { return graph.layout(tensor(argument)).shape; }
  /// Empty for None.
  Shape integers(std::string_view argument) const;
  bool flag(std::string_view argument) const { return has(argument) && integers(argument) != Shape{0}; }
  void set(const std::string& argument, const Shape& values);
};

/// By the profiler's word for it. Nothing for what is not a tensor, or is a complex or a quantised one.
std::optional<DType> recorded_type(std::string_view word);
/// Engines hold a cache of 8-bit floats as bytes.
inline DType cache_type(DType recorded) { return recorded == DType::U8 ? DType::F8E4M3 : recorded; }
/// Of a call that writes to a cache. Nothing if it is not recorded.
std::optional<DType> type_of_cache(const EngineSchema& schema, const std::vector<RecordedArgument>& recorded);
/// A number, a truth value or a list of those. None if the text is empty.
Argument parse_value(std::string_view recorded);
/// Like "bf16[141, 512], bf16[512, 2048]".
std::string operands_text(const std::vector<RecordedArgument>& recorded);

/// Fills `arguments` and `result_type` by the schema. With `item`, each list gives only that one of its tensors.
void bind_arguments(RecordedCall& call, int item = none);

/// Throws an InputError that says why, if the call has no bound.
Program lower_call(RecordedCall& call);
void apply_engine_call(RecordedCall& call);
void apply_inductor_kernel(RecordedCall& call);

/// Completes the arguments of a convolution or its backward, and checks them.
void complete_convolution(RecordedCall& call);
ConvolutionOutputs find_convolution_outputs(const Trace& trace);

}  // namespace solbound::recorded
