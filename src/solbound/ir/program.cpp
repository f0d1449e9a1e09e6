#include "solbound/ir/program.h"

#include <algorithm>
#include <utility>

#include "solbound/support/hash.h"
#include "solbound/support/text.h"

namespace solbound {

std::size_t TensorType::hash() const {
  auto seed = static_cast<std::size_t>(dtype);
  for (const Index& extent : extents) seed = mix(seed, extent.hash());
  return seed;
}

Shape constants(const Indices& extents) {
  Shape shape;
  shape.reserve(extents.size());
  for (const Index& extent : extents) shape.push_back(extent.constant());
  return shape;
}

Shape TensorType::shape() const { return constants(extents); }

Bytes TensorType::bytes(Wide elements) const {
  Wide total = is_sparse ? checked_mul<Wide>(elements, bits(dtype) + 2) / 2 : checked_mul<Wide>(elements, bits(dtype));
  if (scales) {
    const int per_group = bits(scales->dtype) + (scales->zeros ? bits(*scales->zeros) : 0);
    total += ceil_div<Wide>(elements, scales->group.constant()) * per_group;
  }
  return {narrow((total + 7) / 8)};
}

TypePtr make_type(DType dtype, const Shape& shape) {
  return std::make_shared<const TensorType>(TensorType{dtype, Indices(shape.begin(), shape.end()), std::nullopt});
}

void SourceText::fail_at(int offset, const std::string& message) const {
  constexpr std::size_t context = 80;
  const std::string_view before = std::string_view(text).substr(0, offset);
  const std::size_t line_start = before.rfind('\n') + 1;
  const auto is_continuation = [](char byte) { return (byte & 0xC0) == 0x80; };
  const auto letters = [&](std::size_t from) {
    return offset - from - std::ranges::count_if(before.substr(from), is_continuation);
  };
  std::size_t first = std::max(line_start + context, before.size()) - context;
  std::size_t last = std::min({text.find('\n', offset), text.size(), offset + context});
  while (first > line_start && is_continuation(text[first])) --first;
  while (last < text.size() && is_continuation(text[last])) ++last;
  std::string excerpt = text.substr(first, last - first);
  std::ranges::replace_if(excerpt, [](unsigned char byte) { return byte < ' '; }, ' ');
  fail("{}:{}:{}: {}\n  {}\n  {}^", file, std::ranges::count(before, '\n') + 1, letters(line_start) + 1, message,
       excerpt, std::string(letters(first), ' '));
}

std::vector<Shape> Program::shapes(const Statement& statement) const {
  std::vector<Shape> found;
  found.reserve(statement.tensors.size());
  for (const TensorId tensor : statement.tensors) found.push_back(type(tensor).shape());
  return found;
}

bool Program::writes_whole(const Statement& statement) const {
  const Nest* nest = statement.nest.get();
  return nest != nullptr && nest->guards.empty() && nest->target.is_direct() &&
         volume(nest->box()) == volume(type(statement.tensors[0]).shape());
}

std::vector<int> Program::loop_path(int loop) const {
  std::vector<int> path;
  for (; loop != none; loop = loops[loop].parent) path.insert(path.begin(), loop);
  return path;
}

int Program::outermost_loop(int loop) const {
  while (loop != none && loops[loop].parent != none) loop = loops[loop].parent;
  return loop;
}

std::vector<StatementRun> Program::statement_runs(int first, int end, int depth) const {
  std::vector<StatementRun> runs;
  for (int position = first; position < end; ++position) {
    const std::vector<int> path = loop_path(statements[position].loop);
    const int loop = length(path) > depth ? path[depth] : none;
    if (loop == none || runs.empty() || runs.back().loop != loop) runs.push_back({loop, position, position});
    ++runs.back().end;
  }
  return runs;
}

std::vector<TensorId> Program::storages() const {
  std::vector<TensorId> first(tensors.size());
  for (TensorId id = 0; id < length(tensors); ++id)
    first[id] = tensors[id].updates == none ? id : first[tensors[id].updates];
  return first;
}

std::vector<bool> Program::data_tensors() const {
  std::vector<bool> has_data(tensors.size());
  const auto holds_data = [&](TensorId id) {
    while (id != none && !has_data[id] && !tensors[id].is_external()) id = tensors[id].updates;
    return id != none;
  };
  // A loop can carry data to an earlier statement.
  for (bool changed = true; std::exchange(changed, false);) {
    for (const Statement& statement : statements) {
      if (statement.nest && std::ranges::none_of(statement.tensors, holds_data)) continue;
      for (const TensorId target : part(statement.tensors, 0, statement.outputs())) {
        changed |= !has_data[target];
        has_data[target] = true;
      }
    }
  }
  for (TensorId id = 0; id < length(tensors); ++id) has_data[id] = holds_data(id);
  return has_data;
}

std::vector<Result> Program::all_results() const {
  std::vector<Result> outputs;
  for (TensorId id = 0; id < length(tensors); ++id) {
    if (tensors[id].role == Role::Output) outputs.push_back(whole(*this, id));
  }
  return join(std::move(outputs), results);
}

bool is_training(const Program& program) {
  return std::ranges::any_of(program.kernels,
                             [](const Kernel& kernel) { return kernel.phase() != TrainingPhase::Forward; });
}

Result whole(const Program& program, TensorId tensor) {
  const Indices& extents = program.type(tensor).extents;
  return {tensor, extents, variables_from(0, length(extents))};
}

Program resize(Program program, const SizeValues& values) {
  std::vector<std::string> names;
  names.reserve(program.sizes.size());
  for (const Size& size : program.sizes) names.push_back(size.name);
  for (const auto& [name, value] : values) {
    const auto found = std::ranges::find(program.sizes, name, &Size::name);
    if (found == program.sizes.end()) {
      fail("the program has no size named '{}'; it has {}", name, names.empty() ? "none" : joined(names));
    }
    if (value < 0) fail("size {} is {}, but sizes cannot be negative", name, value);
    found->value = value;
  }
  return program;
}

Indices size_values(const Program& program) {
  Indices values;
  for (const Size& size : program.sizes) values.push_back(bind_sizes(size.value, values));
  return values;
}

Index bind_sizes(const Index& index, const Indices& values) {
  return index.substitute([&](int number) {
    return number < first_size_variable ? Index::variable(number) : values[number - first_size_variable];
  });
}

Program bind_sizes(Program program) {
  if (program.sizes.empty()) return program;
  const Indices values = size_values(program);
  const auto bind = [&](const Index& index) { return bind_sizes(index, values); };
  const auto bind_all = [&](Indices& indices) { std::ranges::transform(indices, indices.begin(), bind); };
  program.sizes.clear();
  for (Tensor& tensor : program.tensors) {
    TensorType type = *tensor.type;
    bind_all(type.extents);
    if (type.scales) type.scales->group = bind(type.scales->group);
    tensor.type = std::make_shared<const TensorType>(std::move(type));
  }
  for (Loop& loop : program.loops) loop.extent = bind(loop.extent);
  for (Statement& statement : program.statements) {
    if (statement.nest) statement.nest = std::make_shared<const Nest>(statement.nest->map_indices(bind));
  }
  for (Result& result : program.results) {
    bind_all(result.extents);
    bind_all(result.subscripts);
  }
  return program;
}

}  // namespace solbound
