// The Triton kernels of torch.compile. Each lists the tensors that it touches, and then its numbers of points.
#include <algorithm>

#include "solbound/diagnose/recorded/call.h"
#include "solbound/support/numbers.h"
#include "solbound/support/text.h"
#include "solbound/trace/names.h"

namespace solbound::recorded {
namespace {

std::vector<Layout> listed_tensors(const RecordedCall& call) {
  std::vector<Layout> tensors;
  for (const RecordedArgument& given : call.recorded) {
    if (given.shapes.size() != 1 || given.shapes[0].empty()) continue;
    check_extents(given.shapes[0]);
    Layout tensor{recorded_type(given.type).value_or(DType::U8), given.shapes[0]};
    for (int axis = 0; axis < length(tensor.shape) && !given.strides.empty(); ++axis) {
      if (given.strides[0][axis] == 0) tensor.shape[axis] = std::min<Int>(tensor.shape[axis], 1);
    }
    if (volume(tensor.shape) > 0) tensors.push_back(tensor);
  }
  if (tensors.empty()) fail("it is a compiled kernel whose tensors are not recorded");
  return tensors;
}

/// Of the argument at `position` from the end. Zero if it is none.
Int count_from_end(const RecordedCall& call, int position) {
  if (position >= length(call.recorded)) return 0;
  return std::clamp<Int>(whole_text_as<Int>(call.recorded.rbegin()[position].value).value_or(0), 0,
                         OpGraph::max_extent);
}

Argument flat_input(CallGraph& graph, DType dtype, Int elements) {
  return {graph.add_input({dtype, {elements}, {1}}, CallGraph::Sharing::Never)};
}

void add_stores(CallGraph& graph, DType dtype, Int elements) {
  const Argument size{std::vector<Argument>{{elements}}};
  graph.keep(graph.value("ones", {{"size", size}, {"dtype", {std::string(name(dtype))}}}));
}

/// A template lists its factors before its result.
void apply_template(RecordedCall& call, const std::vector<Layout>& tensors) {
  const auto is_product = [](const Shape& left, const Shape& right, const Shape& result) {
    const int rank = length(left);
    return (rank == 2 || rank == 3) && right.size() == left.size() && left.back() == right[rank - 2] &&
           result == with(left, rank - 1, right.back()) && (rank == 2 || left[0] == right[0]);
  };
  for (int k = 0; k + 2 < length(tensors) && mentions(call.full_name, "mm"); ++k) {
    const auto result = std::find_if(tensors.begin() + k + 2, tensors.end(), [&](const Layout& each) {
      return is_product(tensors[k].shape, tensors[k + 1].shape, each.shape);
    });
    if (result == tensors.end()) continue;
    const auto factor = [&](const Layout& of) {
      return Argument{call.graph.add_input({of.dtype, of.shape, dense_strides(of.shape)}, CallGraph::Sharing::Any)};
    };
    const Arguments factors{{"self", factor(tensors[k])}, {"mat2", factor(tensors[k + 1])}};
    const Outputs outputs = call.graph.apply(result->shape.size() == 2 ? "mm" : "bmm", factors, result->dtype);
    if (const std::optional<Operand>& product = outputs.at(0)) return call.graph.keep(*product);
  }
  fail("it is a compiled template, and its tensors do not show a matrix product");
}

}  // namespace

void apply_inductor_kernel(RecordedCall& call) {
  const std::string_view kernel = call.full_name;
  std::vector<Layout> tensors = listed_tensors(call);
  if (kernel.starts_with("triton_tem")) return apply_template(call, tensors);
  const auto elements = [](const Layout& tensor) { return volume(tensor.shape); };
  const bool is_pointwise = kernel.starts_with("triton_poi");
  const Int last = count_from_end(call, 0);
  const Int before = count_from_end(call, 1);
  const Int both = Wide{last} * before > OpGraph::max_extent ? 0 : last * before;
  // A pointwise kernel that is tiled has two counts, but the number before its only count may be any other.
  const Int points = is_pointwise && std::ranges::count(tensors, both, elements) == 0 ? last : both;
  call.doubts.insert(Doubt::Inductor);
  if (points == 0) {
    const Layout smallest =
        std::ranges::min(tensors, {}, [&](const Layout& each) { return elements(each) * bits(each.dtype); });
    call.doubts.insert(Doubt::NoPoints);
    return add_stores(call.graph, smallest.dtype, elements(smallest));
  }
  const Int results = is_pointwise ? points : before;
  const Layout stored = std::ranges::min(
      tensors, {}, [&](const Layout& each) { return std::pair(elements(each) < points, bits(each.dtype)); });
  const bool may_scatter = mentions_any(kernel, {"index", "scatter", "backward"});
  if (is_pointwise && !may_scatter && elements(stored) >= points) {
    CallGraph least;
    add_stores(least, stored.dtype, last);
    call.least = least.finish(std::string(kernel));
    // Reads and stores cost the same, so any tensor of just that size may stand for the one that is written.
    const auto exact = std::ranges::find(tensors, points, elements);
    add_stores(call.graph, exact == tensors.end() ? stored.dtype : exact->dtype, points);
    if (exact != tensors.end()) tensors.erase(exact);
  }
  // A larger tensor is touched only in part, and a smaller one may be a table.
  const bool may_gather = may_scatter || mentions_any(kernel, {"embedding", "gather", "slice", "select"});
  for (const Layout& tensor : tensors) {
    if (elements(tensor) > points || (may_gather && elements(tensor) != points && elements(tensor) != results))
      continue;
    call.graph.keep(call.graph.value("any", {{"self", flat_input(call.graph, tensor.dtype, elements(tensor))}}));
  }
}

}  // namespace solbound::recorded
