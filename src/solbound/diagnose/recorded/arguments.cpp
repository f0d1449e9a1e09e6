// From the profiler's words and text to the arguments of an op graph.
#include <algorithm>
#include <cmath>
#include <locale>
#include <span>
#include <sstream>

#include "solbound/diagnose/recorded/call.h"
#include "solbound/support/numbers.h"
#include "solbound/support/text.h"
#include "solbound/trace/names.h"

namespace solbound::recorded {
namespace {

struct TypeName {
  std::string_view word;
  DType dtype;
  /// Its number as a c10::ScalarType.
  Int code;
};

const std::vector<TypeName>& type_names() {
  using enum DType;
  static const std::vector<TypeName> names{{"unsigned char", U8, 0},
                                           {"signed char", I8, 1},
                                           {"short", I16, 2},
                                           {"short int", I16, 2},
                                           {"int", I32, 3},
                                           {"long", I64, 4},
                                           {"long int", I64, 4},
                                           {"long long", I64, 4},
                                           {"__int64", I64, 4},
                                           {"c10::Half", F16, 5},
                                           {"float", F32, 6},
                                           {"double", F64, 7},
                                           {"bool", Bool, 11},
                                           {"c10::BFloat16", BF16, 15},
                                           {"c10::Float8_e5m2", F8E5M2, 23},
                                           {"c10::Float8_e4m3fn", F8E4M3, 24},
                                           {"c10::Float8_e5m2fnuz", F8E5M2, 25},
                                           {"c10::Float8_e4m3fnuz", F8E4M3, 26},
                                           {"c10::Float8_e8m0fnu", U8, 44},
                                           {"c10::Float4_e2m1fn_x2", U8, 45}};
  return names;
}

bool is_number_or_list(std::string_view word) {
  return word == "Scalar" || word == "ScalarList" || word == "GenericList" || word == "Int" || word == "Double" ||
         word == "Bool";
}

Argument parse_number(std::string_view word) {
  if (word == "True" || word == "False") return {word == "True"};
  if (const std::optional<Int> whole = whole_text_as<Int>(word)) return {*whole};
  if (word.ends_with("inf")) return {word[0] == '-' ? -HUGE_VAL : HUGE_VAL};
  std::istringstream stream{std::string(word)};
  stream.imbue(std::locale::classic());
  double fraction = 0;
  if (!(stream >> fraction)) fail("one of its arguments is not a real number");
  return {fraction};
}

Argument type_argument(const Argument& code) {
  const auto* number = std::get_if<Int>(&code.value);
  if (number == nullptr) return {};
  const auto found = std::ranges::find(type_names(), *number, &TypeName::code);
  if (found == type_names().end()) fail("its result has a type that solbound does not know");
  return {std::string(name(found->dtype))};
}

class Binder {
 public:
  Binder(RecordedCall& call, int item) : call_(call), schema_(*call.schema), item_(item) {}

  void run() {
    call_.arguments.clear();
    for (int k = 0; k < length(call_.recorded); ++k) {
      const RecordedArgument& given = call_.recorded[k];
      const Parameter parameter = k < length(schema_.parameters) ? schema_.parameters[k] : Parameter{};
      const bool is_type = parameter.name.ends_with("dtype");
      if (const auto dtype = recorded_type(given.type); dtype && (is_type || k >= length(schema_.parameters))) {
        if (!call_.result_type && !call_.name.is_in_place) call_.result_type = dtype;
      } else if (!parameter.name.empty()) {
        const Argument argument = read(given, parameter);
        call_.arguments[std::string(parameter.name)] = is_type ? type_argument(argument) : argument;
      }
    }
    for (const Parameter& parameter : schema_.parameters) {
      if (!parameter.least_rank) continue;
      const int rank = length(call_.shape(parameter.name));
      if (rank < *parameter.least_rank || rank > parameter.greatest_rank)
        fail("'{}' has {} axes, which is not what the operator takes", parameter.name, rank);
    }
  }

 private:
  Argument read(const RecordedArgument& given, const Parameter& parameter) {
    if (given.type == "TensorList") return list(given, parameter);
    if (const auto dtype = recorded_type(given.type)) {
      if (given.shapes.size() != 1) fail("the shape of '{}' is not recorded", parameter.name);
      // PyTorch wraps a Python number so, and it must not widen the result.
      const bool is_number = parameter.stand_in && given.shapes[0].empty() && bits(*dtype) == 64 &&
                             (!call_.name.is_in_place || parameter.name != "self");
      if (!is_number) return {tensor(given, 0, *dtype, parameter)};
      return is_float(*dtype) ? Argument{2.0} : Argument{Int{2}};
    }
    if (given.type.empty()) return {};
    if (given.type == "Tensor") fail("the types of its tensors are not recorded");
    if (!is_number_or_list(given.type)) fail("'{}' has a type that solbound does not know", parameter.name);
    // A list of numbers in a _foreach_ operator has one for each tensor.
    if (!given.value.empty() && (item_ == none || given.value[0] != '[')) return parse_value(given.value);
    if (!parameter.stand_in) fail("the value of '{}' is not recorded; PyTorch 2.1 and later record it", parameter.name);
    if (item_ == none) call_.doubts.insert(Doubt::Values);
    return parse_value(*parameter.stand_in);
  }

  Argument list(const RecordedArgument& given, const Parameter& parameter) {
    if (given.shapes.empty() || item_ >= length(given.shapes))
      fail("the shapes in its list '{}' are not recorded, as in long lists and old files", parameter.name);
    if (!call_.evidence.list_type) call_.doubts.insert(Doubt::ListType);
    // A floating type, since arithmetic on integers may widen them.
    const DType dtype = call_.evidence.list_type.value_or(DType::F8E4M3);
    if (item_ != none) return {tensor(given, item_, dtype, parameter)};
    std::vector<Argument> items(given.shapes.size());
    for (int k = 0; k < length(items); ++k) items[k] = {tensor(given, k, dtype, parameter)};
    return {std::move(items)};
  }

  Operand tensor(const RecordedArgument& given, int position, DType dtype, const Parameter& parameter) {
    Layout layout{dtype, given.shapes[position]};
    if (length(layout.shape) > max_rank) fail("'{}' has more than {} axes", parameter.name, max_rank);
    check_extents(layout.shape);
    const bool is_written = call_.name.is_in_place && parameter.name == "self";
    const bool has_strides = position < length(given.strides) && given.strides[position].size() == layout.shape.size();
    if (!has_strides && !layout.shape.empty() && call_.evidence.file_has_strides)
      fail("'{}' is sparse, or has another layout without strides", parameter.name);
    layout.strides = has_strides ? given.strides[position] : dense_strides(layout.shape);
    if (std::ranges::any_of(join(layout.shape, layout.strides), [](Int each) { return each < 0; }))
      fail("'{}' has a negative extent or stride", parameter.name);
    if (!has_strides && !is_written && !call_.evidence.has_dense_operands) broadcast(layout, given, parameter);

    using enum CallGraph::Sharing;
    const std::string_view target = schema_.target;
    // Were attention's gradient its query, two of its products would be one. Its output, which is read too, makes up.
    const bool is_apart = target == "copy" || target == "adam" || target == "sgd" ||
                          (target == "attention_backward" && parameter.name == "grad_out");
    return call_.graph.add_input(layout, is_apart ? Never : (is_written ? Offered : Any));
  }

  /// Without strides, an operand is taken to be expanded as far as its kernel could read it so. Those of matrices,
  /// windows and norms take dense operands only.
  void broadcast(Layout& layout, const RecordedArgument& given, const Parameter& parameter) {
    const std::string_view target = schema_.target;
    int axes = length(layout.shape);
    if (schema_.kind == OperatorKind::Contraction && parameter.name != "bias") {
      const auto is_larger = [&](const RecordedArgument& other) {
        const std::pair own(volume(layout.shape), &given);
        return other.shapes.size() == 1 && std::pair(volume(other.shapes[0]), &other) > own;
      };
      const bool is_addend = parameter.name == "self" && mentions(target, "add");
      const auto factors = std::span(call_.recorded).subspan(target == "baddbmm" ? 1 : 0);
      if (!is_addend) axes = target.ends_with("bmm") && std::ranges::none_of(factors, is_larger) ? 1 : 0;
    }
    for (const std::string_view family : {"norm_backward", "_layer_norm", "_batch_norm", "rms", "pool", "softmax"}) {
      if (mentions(target, family)) axes = 0;
    }
    std::fill_n(layout.strides.begin(), std::min(axes, length(layout.shape)), 0);
    if (axes > 0) call_.doubts.insert(Doubt::Strides);
  }

  RecordedCall& call_;
  const Schema& schema_;
  int item_;
};

}  // namespace

Argument parse_value(std::string_view recorded) {
  if (recorded.empty()) return {};
  if (!recorded.starts_with('[')) return parse_number(recorded);
  std::vector<Argument> items;
  for (std::size_t at = 0; (at = recorded.find_first_not_of("[], ", at)) != std::string_view::npos;) {
    const std::size_t end = recorded.find_first_of("], ", at);
    items.push_back(parse_number(recorded.substr(at, end - at)));
    at = end;
  }
  return {std::move(items)};
}

std::optional<DType> recorded_type(std::string_view word) {
  const auto found = std::ranges::find(type_names(), word, &TypeName::word);
  return found == type_names().end() ? std::nullopt : std::optional(found->dtype);
}

std::string operands_text(const std::vector<RecordedArgument>& recorded) {
  constexpr int longest_list = 4;
  std::vector<std::string> items;
  for (const RecordedArgument& given : recorded) {
    const auto dtype = recorded_type(given.type);
    if (given.shapes.empty() || (!dtype && given.type != "TensorList")) continue;
    std::vector<std::string> shapes;
    for (const Shape& shape : part(given.shapes, 0, std::min(length(given.shapes), longest_list)))
      shapes.push_back(shape_text(shape));
    if (length(given.shapes) > longest_list) shapes.push_back(text("{} more", length(given.shapes) - longest_list));
    items.push_back(dtype ? text("{}{}", name(*dtype), shapes[0]) : text("({})", joined(shapes)));
  }
  return joined(items);
}

void bind_arguments(RecordedCall& call, int item) { Binder(call, item).run(); }

bool RecordedCall::has(std::string_view argument) const {
  const auto found = arguments.find(argument);
  return found != arguments.end() && !std::holds_alternative<std::monostate>(found->second.value);
}

Operand RecordedCall::tensor(std::string_view argument) const {
  const auto* operand = has(argument) ? std::get_if<Operand>(&arguments.find(argument)->second.value) : nullptr;
  if (operand == nullptr) fail("'{}' is not recorded as a tensor", argument);
  return *operand;
}

Shape RecordedCall::integers(std::string_view argument) const {
  if (!has(argument)) return {};
  const Argument& given = arguments.find(argument)->second;
  const auto* list = std::get_if<std::vector<Argument>>(&given.value);
  Shape values;
  for (const Argument& item : list != nullptr ? *list : std::vector{given}) {
    const auto* truth = std::get_if<bool>(&item.value);
    const auto* whole = std::get_if<Int>(&item.value);
    if (truth == nullptr && whole == nullptr) fail("'{}' is not recorded as whole numbers", argument);
    values.push_back(whole != nullptr ? *whole : Int{*truth});
  }
  return values;
}

void RecordedCall::set(const std::string& argument, const Shape& values) {
  std::vector<Argument> items(values.size());
  for (int k = 0; k < length(values); ++k) items[k].value = values[k];
  arguments[argument] = {std::move(items)};
}

}  // namespace solbound::recorded
