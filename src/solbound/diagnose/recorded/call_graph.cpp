#include "solbound/diagnose/recorded/call_graph.h"

#include <algorithm>

#include "solbound/ir/verify.h"
#include "solbound/support/text.h"

namespace solbound::recorded {
namespace {

bool varies(const Layout& layout, int axis) {
  return layout.shape[axis] == 0 || (layout.shape[axis] > 1 && layout.strides[axis] != 0);
}

/// The span of a view whose points may coincide other than by broadcasting, as windows do. Else nothing.
std::optional<Int> overlapping_span(const Layout& layout) {
  std::vector<std::pair<Int, Int>> steps;
  for (int axis = 0; axis < length(layout.shape); ++axis) {
    if (varies(layout, axis)) steps.emplace_back(layout.strides[axis], layout.shape[axis]);
  }
  std::ranges::sort(steps);
  Int span = 1;
  bool overlaps = false;
  for (const auto& [stride, extent] : steps) {
    overlaps |= stride < span;
    span = checked_add(span, checked_mul(stride, extent - 1));
  }
  return overlaps && volume(layout.shape) > 0 ? std::optional(span) : std::nullopt;
}

}  // namespace

int CallGraph::add_layout(Layout layout) {
  graph_.layouts.push_back(std::move(layout));
  return length(graph_.layouts) - 1;
}

Operand CallGraph::add_storage(DType dtype, const Shape& shape) {
  graph_.storages.push_back(add_layout({dtype, shape, dense_strides(shape)}));
  return {length(graph_.storages) - 1, graph_.storages.back()};
}

// Gaps and the order of axes cost nothing in a bound, so a storage holds just the distinct elements.
Operand CallGraph::add_input(const Layout& recorded, Sharing sharing, std::string_view name) {
  const auto add_external = [&](const Shape& shape) {
    const Operand storage = add_storage(recorded.dtype, shape);
    graph_.externals.push_back({storage.slot, Role::Input, text("{}{}", name, storage.slot)});
    return storage;
  };
  if (const auto span = overlapping_span(recorded)) return {add_external({*span}).slot, add_layout(recorded)};
  Shape distinct = recorded.shape;
  for (int axis = 0; axis < length(distinct); ++axis) distinct[axis] = varies(recorded, axis) ? distinct[axis] : 1;
  std::pair key(recorded.dtype, distinct);
  std::erase(key.second, 1);
  std::ranges::sort(key.second);
  const auto earlier = offered_.find(key);
  const bool is_shared = sharing == Sharing::Any && earlier != offered_.end();
  const Operand storage = is_shared ? earlier->second : add_external(distinct);
  if (sharing != Sharing::Never) offered_.emplace(key, storage);
  shares_operands_ |= is_shared;

  Layout unused = layout(storage);
  if (unused.shape == recorded.shape && distinct == recorded.shape) return storage;
  Layout view{recorded.dtype, recorded.shape, Shape(distinct.size())};
  for (int axis = 0; axis < length(distinct); ++axis) {
    if (distinct[axis] == 1) continue;
    const auto own = std::ranges::find(unused.shape, distinct[axis]) - unused.shape.begin();
    view.strides[axis] = unused.strides[own];
    unused.shape[own] = 1;
  }
  return {storage.slot, add_layout(std::move(view))};
}

Operand CallGraph::narrowed(const Operand& operand, int axis, Int count) {
  Layout view = layout(operand);
  view.shape[axis] = std::min(view.shape[axis], count);
  return {operand.slot, add_layout(std::move(view))};
}

Operand CallGraph::reshaped(const Operand& operand, const Shape& shape) {
  return {operand.slot, add_layout({layout(operand).dtype, shape, dense_strides(shape)})};
}

Operand CallGraph::in_slot(const Operand& operand) {
  std::vector<int>& storages = graph_.nodes.back().storages;
  const auto slot = static_cast<int>(std::ranges::find(storages, operand.slot) - storages.begin());
  if (slot == length(storages)) storages.push_back(operand.slot);
  graph_.signatures.back().slots = length(storages);
  return {slot, operand.layout};
}

void CallGraph::add_node(std::string_view op, Arguments arguments) {
  graph_.nodes.push_back({length(graph_.signatures), 0, graph_.nodes.empty()});
  graph_.signatures.push_back({std::string(op), std::move(arguments)});
  const auto place = [&](Argument& argument) {
    if (auto* operand = std::get_if<Operand>(&argument.value)) *operand = in_slot(*operand);
  };
  for (auto& [name, argument] : graph_.signatures.back().arguments) {
    place(argument);
    if (auto* list = std::get_if<std::vector<Argument>>(&argument.value)) std::ranges::for_each(*list, place);
  }
}

Outputs CallGraph::apply(std::string_view op, Arguments arguments, std::optional<DType> dtype) {
  Outputs outputs;
  add_node(op, std::move(arguments));
  fragments_.push_back(lower_last_node(graph_, [&](const InferredOutputs& layouts) {
    for (const auto& inferred : layouts) {
      std::optional<Operand> output;
      if (inferred) output = add_storage(outputs.empty() && dtype ? *dtype : inferred->dtype, inferred->shape);
      outputs.push_back(output);
      graph_.signatures.back().outputs.push_back(output ? std::optional(in_slot(*output)) : std::nullopt);
    }
  }));
  return outputs;
}

Operand CallGraph::value(std::string_view op, Arguments arguments) {
  const std::optional<Operand> output = apply(op, std::move(arguments)).at(0);
  if (!output) fail<InternalError>("{} has no output", op);
  return *output;
}

void CallGraph::update(std::string_view op, Arguments arguments) {
  const auto* self = std::get_if<Operand>(&arguments["self"].value);
  if (self == nullptr) fail("what it changes in place is not a tensor");
  const Operand target = *self;
  // The verifier would say so too, but can take seconds over it.
  if (overlapping_span(layout(target))) fail("what it changes in place overlaps itself");
  add_node(op, std::move(arguments));
  graph_.signatures.back().outputs = {in_slot(target)};
  fragments_.push_back(lower_last_node(graph_, [&](const InferredOutputs& layouts) {
    const std::optional<Layout>& inferred = layouts.at(0);
    if (!inferred || inferred->shape != layout(target).shape) fail("its result does not fit what it changes in place");
  }));
}

Program CallGraph::finish(std::string name) {
  graph_.kernels = {{std::move(name), KernelKind::Plain, std::make_shared<const Site>()}};
  Program program = lower(graph_, fragments_);
  // No framework has checked these shapes against each other.
  verify(program);
  return program;
}

}  // namespace solbound::recorded
