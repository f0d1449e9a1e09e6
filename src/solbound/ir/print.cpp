#include "solbound/ir/print.h"

#include <cmath>

#include "solbound/ir/lexer.h"
#include "solbound/ir/syntax.h"
#include "solbound/support/text.h"

namespace solbound {
namespace {

bool is_word(const std::string& name) {
  return !name.empty() && std::ranges::all_of(name, is_word_letter) && name[0] > '9';
}

std::string default_name(const std::vector<Axis>& axes, int position) {
  const auto family = [](const Axis& axis) -> std::string_view {
    if (axis.kind == AxisKind::Sequential) return "tu";
    return axis.reduces() ? "rspq" : "ijklmn";
  };
  const std::string_view letters = family(axes[position]);
  const auto earlier = static_cast<std::size_t>(
      std::count_if(axes.begin(), axes.begin() + position, [&](const Axis& axis) { return family(axis) == letters; }));
  return earlier < letters.size() ? std::string(1, letters[earlier]) : text("{}_{}", letters[0], earlier);
}

std::string kernel_heading(const Kernel& kernel) {
  std::string heading =
      kernel.kind == KernelKind::Plain ? "" : text("{} ", syntax::spell(syntax::kernel_kinds, kernel.kind));
  heading += "kernel " + (is_word(kernel.name) ? kernel.name : quoted(kernel.name));
  if (kernel.site && !kernel.site->module.empty()) heading += " in " + quoted(kernel.site->module);
  if (kernel.site && !kernel.site->source.empty()) heading += " at " + quoted(kernel.site->source);
  if (kernel.phase() != TrainingPhase::Forward)
    heading += text(" during {}", syntax::spell(syntax::phases, kernel.phase()));
  return heading;
}

/// The blocks around a statement, outermost first. A loop is its number; kernel k is ~k.
std::vector<int> blocks_around(const Program& program, const Statement& statement) {
  std::vector<int> blocks = program.loop_path(statement.loop);
  blocks.insert(blocks.begin() + length(program.loop_path(program.kernels[statement.kernel].loop)), ~statement.kernel);
  return blocks;
}

std::string loop_heading(const Program& program, Printer& printer, int loop) {
  std::vector<Axis> axes;
  for (const int outer : program.loop_path(loop)) axes.push_back({AxisKind::Sequential, 0, program.loops[outer].name});
  printer.enter(axes);
  return text("loop {} < {}", printer.axis(length(axes) - 1), printer.index(program.loops[loop].extent));
}

std::string statement_text(Printer& printer, const Statement& statement) {
  if (statement.call) return "call " + printer.call(*statement.call, statement.tensors);
  std::string heading = printer.axis_list(statement.nest->axes);
  if (!statement.nest->guards.empty()) heading += " where " + printer.conditions(statement.nest->guards);
  return heading + ": " + printer.assignment(*statement.nest, statement.tensors);
}

std::string result_text(const Program& program, Printer& printer, const Result& result) {
  const Result all = whole(program, result.tensor);
  if (result.extents == all.extents && result.subscripts == all.subscripts) return printer.name(result.tensor);
  std::vector<Axis> axes;
  for (const Index& extent : result.extents) axes.push_back({AxisKind::Parallel, extent, ""});
  const std::string heading = printer.axis_list(axes);
  return heading + ": " + printer.scalar(Scalar::load(0, result.subscripts), {result.tensor});
}

}  // namespace

Printer::Printer(const Program& program) : program_(program) {
  for (const Size& size : program.sizes) taken_.insert(size.name);
  for (const Tensor& tensor : program.tensors) {
    std::string wanted = tensor.name.empty() ? text("t{}", tensor_names_.size()) : tensor.name;
    std::ranges::replace_if(wanted, [](char letter) { return !is_word_letter(letter); }, '_');
    tensor_names_.push_back(unused_name(is_word(wanted) ? wanted : "_" + wanted));
    taken_.insert(tensor_names_.back());
  }
}

std::string Printer::unused_name(std::string wanted) const {
  const auto is_used = [&] {
    return taken_.contains(wanted) || syntax::is_reserved(wanted) || std::ranges::count(axis_names_, wanted) > 0;
  };
  // A number tells many namesakes apart at once.
  for (int tries = 0; is_used(); ++tries) wanted += tries == 2 ? std::to_string(taken_.size()) : "_";
  return wanted;
}

void Printer::enter(const std::vector<Axis>& axes) {
  axis_names_.clear();
  for (int k = 0; k < length(axes); ++k)
    axis_names_.push_back(unused_name(axes[k].name.empty() ? default_name(axes, k) : axes[k].name));
}

std::string Printer::axis_list(const std::vector<Axis>& axes) {
  enter(axes);
  std::vector<std::string> parts;
  for (int k = 0; k < length(axes); ++k) {
    if (axes[k].kind == AxisKind::Sequential) continue;
    const std::string kind =
        axes[k].kind == AxisKind::Parallel ? "" : text("{} ", syntax::spell(syntax::axis_kinds, axes[k].kind));
    parts.push_back(text(" {}{} < {}", kind, axis(k), index(axes[k].extent)));
  }
  return "for" + joined(parts, ",");
}

std::string Printer::operand(const Index& value) const {
  return value.as_variable() >= 0 || value.is_constant() ? index(value) : "(" + index(value) + ")";
}

std::string Printer::term(const Index::Term& value, bool leading) const {
  const Int magnitude = std::abs(value.coefficient);
  std::string factor;
  if (value.atom) {
    constexpr std::array<std::string_view, 3> symbols{"/", "%", "*"};
    factor = text("{} {} {}", operand(value.atom->left), syntax::spell(symbols, value.atom->kind),
                  operand(value.atom->right));
    if (magnitude != 1 || (leading && value.coefficient < 0)) factor = "(" + factor + ")";
  } else {
    factor = value.variable < first_size_variable ? axis(value.variable)
                                                  : program_.sizes[value.variable - first_size_variable].name;
  }
  if (magnitude != 1) factor = text("{} * {}", magnitude, factor);
  if (leading) return value.coefficient < 0 ? "-" + factor : factor;
  return (value.coefficient < 0 ? " - " : " + ") + factor;
}

std::string Printer::index(const Index& value) const {
  if (value.is_constant()) return std::to_string(value.constant());
  std::string sum;
  for (const Index::Term& each : value.terms()) sum += term(each, sum.empty());
  if (value.constant() == 0) return sum;
  return text("{} {} {}", sum, value.constant() < 0 ? '-' : '+', std::abs(value.constant()));
}

std::string Printer::conditions(const Indices& guards) const {
  std::vector<std::string> parts;
  for (std::size_t k = 0; k < guards.size(); ++k) {
    const Index& guard = guards[k];
    Index right = guard.filter([](const Index::Term& each) { return each.coefficient > 0; });
    if (guard.constant() > 0) right = right + guard.constant();
    const bool is_equation = k + 1 < guards.size() && guards[k + 1] == -guard;
    parts.push_back(text("{} {} {}", index(right - guard), is_equation ? "==" : "<=", index(right)));
    if (is_equation) ++k;
  }
  return joined(parts, " and ");
}

std::string Printer::scalar(const Scalar& value, const std::vector<TensorId>& tensors, int precedence) const {
  if (value.op() == Op::Constant) return std::isnan(value.constant()) ? "nan" : text("{}", value.constant());
  if (value.op() == Op::IndexValue) {
    return value.index().as_variable() >= 0 ? index(value.index()) : text("index({})", index(value.index()));
  }
  const auto* infix = std::ranges::find(syntax::infixes, value.op(), &syntax::Infix::op);
  if (infix != syntax::infixes.end()) {
    const std::string written = text("{} {} {}", scalar(value[0], tensors, infix->precedence), infix->symbol,
                                     scalar(value[1], tensors, infix->precedence + 1));
    return infix->precedence < precedence ? "(" + written + ")" : written;
  }
  const bool is_load = value.op() == Op::Load;
  std::vector<std::string> parts;
  for (const Scalar& each : value.operands())
    parts.push_back(is_load && each.op() == Op::IndexValue ? index(each.index()) : scalar(each, tensors));
  return is_load ? text("{}[{}]", name(tensors[value.slot()]), joined(parts))
                 : text("{}({})", info(value.op()).name, joined(parts));
}

std::string Printer::assignment(const Nest& nest, const std::vector<TensorId>& tensors) const {
  return text("{} {} {}", scalar(nest.target, tensors), syntax::spell(syntax::combines, nest.combine),
              scalar(nest.body, tensors));
}

std::string Printer::call(const Call& builtin, const std::vector<TensorId>& tensors) const {
  std::vector<std::string> names;
  names.reserve(tensors.size());
  for (const TensorId tensor : tensors) names.push_back(name(tensor));
  return text("{}{}({}) -> ({})", solbound::name(builtin.builtin),
              builtin.label.empty() ? "" : " " + quoted(builtin.label), joined(part(names, builtin.outputs)),
              joined(part(names, 0, builtin.outputs)));
}

std::string Printer::declaration(TensorId tensor) const {
  const Tensor& declared = program_.tensors[tensor];
  if (declared.updates != none) return text("update {} of {}", name(tensor), name(declared.updates));
  std::vector<std::string> extents;
  for (const Index& extent : declared.type->extents) extents.push_back(index(extent));
  std::string line = text("{} {}: {}[{}]", syntax::spell(syntax::roles, declared.role), name(tensor),
                          solbound::name(declared.type->dtype), joined(extents));
  if (const auto& scales = declared.type->scales) {
    line += text(" scales {} per {}", solbound::name(scales->dtype), index(scales->group));
    if (scales->zeros) line += text(" zeros {}", solbound::name(*scales->zeros));
  }
  if (declared.type->is_sparse) line += " sparse";
  if (const auto& activations = declared.type->activations)
    line += text(" activations {}", solbound::name(*activations));
  return line;
}

std::string print_program(const Program& program) {
  Printer printer(program);
  std::string out = text("version {}\n", loop_format_version);
  std::vector<int> open;
  const auto line = [&](const std::string& content) { out += std::string(2 * open.size(), ' ') + content + '\n'; };
  const auto close_down_to = [&](const std::vector<int>& blocks) {
    while (open.size() > blocks.size() || !std::equal(open.begin(), open.end(), blocks.begin())) {
      open.pop_back();
      line("}");
    }
  };
  for (const Size& size : program.sizes) line(text("size {} = {}", size.name, printer.index(size.value)));
  for (TensorId id = 0; id < length(program.tensors); ++id) line(printer.declaration(id));
  for (const Statement& statement : program.statements) {
    const std::vector<int> blocks = blocks_around(program, statement);
    close_down_to(blocks);
    for (const int block : part(blocks, length(open))) {
      line((block < 0 ? kernel_heading(program.kernels[~block]) : loop_heading(program, printer, block)) + " {");
      open.push_back(block);
    }
    line(statement_text(printer, statement));
  }
  close_down_to({});
  for (const Result& result : program.results) line("return " + result_text(program, printer, result));
  return out;
}

}  // namespace solbound
