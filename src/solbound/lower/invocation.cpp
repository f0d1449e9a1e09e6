#include "solbound/lower/invocation.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "solbound/support/text.h"

namespace solbound {
namespace {

using Argument = OpGraph::Argument;
using Operand = OpGraph::Operand;

std::vector<Argument> items(const Argument& argument) {
  if (const auto* list = std::get_if<std::vector<Argument>>(&argument.value)) return *list;
  return std::holds_alternative<std::monostate>(argument.value) ? std::vector<Argument>{} : std::vector{argument};
}

double as_number(const Argument& argument, std::string_view name) {
  if (const auto* whole = std::get_if<Int>(&argument.value)) return static_cast<double>(*whole);
  if (const auto* fraction = std::get_if<double>(&argument.value)) return *fraction;
  if (const auto* truth = std::get_if<bool>(&argument.value)) return *truth ? 1 : 0;
  throw Unsupported(text("'{}' is not a real number", name));
}

Int as_integer(const Argument& argument, std::string_view name) {
  const Int near = bounded_integer(as_number(argument, name), name);
  const auto* exact = std::get_if<Int>(&argument.value);
  return exact != nullptr ? *exact : near;
}

int category(DType dtype) { return is_float(dtype) ? 2 : int{dtype != DType::Bool}; }

}  // namespace

View view_of(TensorId tensor, const OpGraph::Layout& storage, const OpGraph::Layout& layout) {
  if (layout.dtype != storage.dtype) fail("a storage of {} is used as {}", name(storage.dtype), name(layout.dtype));
  const int rank = length(layout.shape);
  if (layout == storage) return {tensor, layout.dtype, layout.shape, variables_from(0, rank)};
  View view{tensor, layout.dtype, layout.shape, Indices(storage.shape.size())};
  if (volume(layout.shape) == 0) return view;
  Index address = layout.offset;
  for (int k = 0; k < rank; ++k)
    address = address + Index::variable(k) * (layout.shape[k] == 1 ? 0 : layout.strides[k]);
  const Box box = box_of(layout.shape);
  const Range reached = range_of(address, box);
  if (reached.low < 0 || reached.high >= volume(storage.shape))
    fail("a view of shape {} reaches outside its storage", shape_text(layout.shape));
  for (int k = 0; k < length(storage.shape); ++k) {
    if (storage.shape[k] > 1)
      view.subscripts[k] = simplify(simplify(address / storage.strides[k], box) % storage.shape[k], box);
  }
  return view;
}

const Argument& Invocation::argument(Name name) const {
  static const Argument absent;
  const auto found = signature().arguments.find(name);
  return found == signature().arguments.end() ? absent : found->second;
}

bool Invocation::is_complex(Name name) const {
  return is_tensor(name) && graph_.layouts[std::get<Operand>(argument(name).value).layout].is_complex;
}

Invocation::Name Invocation::either(std::initializer_list<Name> names) const {
  const auto* found = std::ranges::find_if(names, [&](Name name) { return has(name); });
  return found == names.end() ? *names.begin() : *found;
}

View Invocation::view(const Operand& operand) const {
  View& found = views_[{operand.slot, operand.layout}];
  if (!found)
    found = view_of(operand.slot, graph_.layouts[graph_.storages[node_.storages[operand.slot]]],
                    graph_.layouts[operand.layout]);
  return found;
}

View Invocation::tensor(Name name) const {
  if (!is_tensor(name)) throw Unsupported(text("'{}' is not a tensor", name));
  return view(std::get<Operand>(argument(name).value));
}

Views Invocation::tensors(Name name) const {
  Views views;
  for (const Argument& item : items(argument(name))) {
    const auto* operand = std::get_if<Operand>(&item.value);
    views.push_back(operand != nullptr ? view(*operand) : View{});
  }
  return views;
}

Views Invocation::all_tensors() const {
  Views views;
  for (const auto& [name, value] : signature().arguments) views = join(std::move(views), tensors(name));
  std::erase_if(views, [](const View& each) { return !each; });
  return views;
}

double Invocation::number(Name name) const { return as_number(argument(name), name); }

Int Invocation::integer(Name name) const { return as_integer(argument(name), name); }

Shape Invocation::integers(Name name, int count) const {
  Shape values;
  for (const Argument& item : items(argument(name))) values.push_back(as_integer(item, name));
  if (values.size() == 1 && count > 1) values.resize(count, values[0]);
  if (count > 0 && length(values) != count) fail("'{}' has {} values, not {}", name, values.size(), count);
  return values;
}

int Invocation::axis_count(Name name) const {
  const Int count = integer(name, 0);
  if (count < 0 || count > max_rank) fail("'{}' is {}, which is no number of axes", name, count);
  return static_cast<int>(count);
}

Shape Invocation::positives(Name name, int count) const {
  Shape values = integers(name, count);
  if (std::ranges::any_of(values, [](Int value) { return value < 1; }))
    fail("'{}' is {}, but must be positive", name, shape_text(values));
  return values;
}

std::vector<double> Invocation::numbers(Name name) const {
  std::vector<double> values;
  for (const Argument& item : items(argument(name))) values.push_back(as_number(item, name));
  return values;
}

std::string Invocation::word(Name name) const {
  const auto* found = std::get_if<std::string>(&argument(name).value);
  return found != nullptr ? *found : "";
}

DType Invocation::dtype(Name name, DType absent) const { return find_dtype(word(name)).value_or(absent); }

Int bounded_integer(double value, std::string_view name) {
  if (!(std::abs(value) <= static_cast<double>(OpGraph::max_extent)))
    fail("'{}' is {}, beyond the limit of 2^56", name, value);
  return static_cast<Int>(value);
}

DType promote(DType a, DType b) {
  if (a > b) std::swap(a, b);
  if (a == DType::F16 && b == DType::BF16) return DType::F32;
  return a == DType::U8 && b == DType::I8 ? DType::I16 : b;
}

// Tensors with axes decide. Scalar tensors, then numbers, count only if they are of a higher category.
DType Invocation::promoted(const std::vector<Name>& names) const {
  std::array<DType, 3> tiers{DType::Bool, DType::Bool, DType::Bool};
  for (const Name name : names) {
    const auto& held = argument(name).value;
    if (std::holds_alternative<double>(held)) tiers[2] = DType::F32;
    if (std::holds_alternative<Int>(held)) tiers[2] = promote(tiers[2], DType::I64);
    for (const View& each : tensors(name)) {
      DType& tier = tiers[each.rank() == 0 ? 1 : 0];
      if (each) tier = promote(tier, each.dtype);
    }
  }
  return std::ranges::max(tiers, {}, category);
}

View Invocation::destination(Name name) const {
  const View target = tensor(name);
  const bool is_in_place =
      !signature().outputs.empty() && signature().outputs[0] == std::get<Operand>(argument(name).value);
  return out.update(is_in_place ? target : out.copy(target));
}

}  // namespace solbound
