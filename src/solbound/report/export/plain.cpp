#include "solbound/report/export/plain.h"

#include <algorithm>
#include <numeric>

#include "solbound/support/text.h"

namespace solbound {
namespace {

constexpr int axis_limit = 40;
constexpr std::size_t name_limit = 100;
constexpr std::size_t comment_width = 116;

bool is_lower(char letter) { return letter >= 'a' && letter <= 'z'; }
bool is_alphanumeric(char letter) {
  return is_lower(letter) || (letter >= 'A' && letter <= 'Z') || (letter >= '0' && letter <= '9');
}

char letter_of(const Axis& axis) {
  if (!axis.name.empty() && is_lower(axis.name[0])) return axis.name[0];
  if (axis.kind == AxisKind::Sequential) return 't';
  return axis.reduces() ? 'r' : 'i';
}

/// Old axis k becomes `values[k]`.
void change_subscripts(PlainEinsum& einsum, const Indices& values) {
  const Box box = box_of(einsum.extents);
  for (PlainAccess& access : einsum.accesses) {
    for (Index& subscript : access.subscripts) subscript = simplify(subscript.substitute(values), box);
  }
}

void split_axis(PlainEinsum& einsum, int axis, Int factor) {
  const int low = length(einsum.extents);
  const Indices values = with(variables_from(0, low), axis, Index::variable(axis) * factor + Index::variable(low));
  einsum.extents[axis] = ceil_div(einsum.extents[axis], factor);
  einsum.extents.push_back(factor);
  einsum.letters += einsum.letters[axis];
  einsum.iterations = Set(box_of(einsum.extents)).preimage(values, einsum.iterations);
  change_subscripts(einsum, values);
}

std::optional<Index::Term> find_division(const PlainEinsum& einsum) {
  for (const PlainAccess& access : einsum.accesses) {
    for (const Index& subscript : access.subscripts) {
      if (auto division = innermost_division(subscript, ~VariableMask{0})) return division;
    }
  }
  return std::nullopt;
}

std::string kernel_title(const Kernel& kernel) {
  std::string title = kernel.name.empty() ? "a statement" : text("kernel '{}'", kernel.name);
  if (kernel.site && !kernel.site->module.empty()) title += " in " + kernel.site->module;
  if (kernel.site && !kernel.site->source.empty()) title += " at " + kernel.site->source;
  return title;
}

}  // namespace

void PlainEinsum::note(std::string sentence) {
  if (std::ranges::count(notes, sentence) == 0) notes.push_back(std::move(sentence));
}

void PlainEinsum::add(PlainAccess access) {
  if (accesses.empty() || std::find(accesses.begin() + 1, accesses.end(), access) == accesses.end())
    accesses.push_back(std::move(access));
}

void PlainEinsum::fit() {
  VariableMask used = 0;
  for (const PlainAccess& access : accesses) {
    for (const Index& subscript : access.subscripts) used |= subscript.variables();
  }
  const std::string old_letters = std::exchange(letters, "");
  Indices values;
  Indices kept;
  extents.clear();
  const Box box = iterations.bounding_box();
  for (int axis = 0; axis < length(old_letters); ++axis) {
    const Range hull = box[axis];
    const bool stays = hull.size() > 1 && (used & bit(axis)) != 0;
    values.push_back(stays ? Index::variable(length(kept)) + hull.low : hull.low);
    if (hull.size() > 1 && !stays) note("Approximate: an axis that no subscript uses is left out.");
    if (!stays) continue;
    kept.push_back(Index::variable(axis) - hull.low);
    extents.push_back(narrow(hull.size()));
    letters += old_letters[axis];
  }
  iterations = iterations.image(kept);
  change_subscripts(*this, values);
}

bool PlainEinsum::remove_divisions(bool ragged) {
  while (const auto division = find_division(*this)) {
    const Int divisor = division->atom->right.constant();
    const auto factor = [&](const Index::Term& term) { return divisor / std::gcd(divisor, term.coefficient); };
    const std::vector<Index::Term>& terms = division->atom->left.terms();
    const auto chosen = std::ranges::find_if(terms, [&](const Index::Term& term) {
      const Int extent = extents[term.variable];
      return factor(term) > 1 && factor(term) < extent && (ragged || extent % factor(term) == 0);
    });
    if (chosen == terms.end() || length(extents) >= axis_limit) return false;
    split_axis(*this, chosen->variable, factor(*chosen));
  }
  return true;
}

void PlainEinsum::subscript_scalars() {
  if (std::ranges::none_of(accesses, [](const PlainAccess& access) { return access.subscripts.empty(); })) return;
  for (PlainAccess& access : accesses) {
    if (access.subscripts.empty()) access.subscripts.push_back(Index::variable(length(extents)));
  }
  extents.push_back(1);
  letters += 'u';
  iterations = iterations.extended({{0, 0}});
}

Flattener::Flattener(const Pass& pass, std::string_view format)
    : program(*pass.lifted().program), graph(pass.graph()), format_(format) {
  for (const Tensor& tensor : program.tensors) {
    tensors.push_back({unused_name(tensor.name.empty() ? text("t{}", tensors.size()) : identifier(tensor.name)),
                       tensor.type->shape(), tensor.type->dtype, tensor.role == Role::Weight});
  }
}

std::string Flattener::unused_name(std::string_view wanted) {
  std::string name(wanted);
  for (int& uses = name_uses_[name]; uses++ > 0;) {
    name = text("{}_{}", wanted, uses);
    if (name_uses_.try_emplace(name, 1).second) break;
  }
  return name;
}

int Flattener::derive(int like, std::string_view suffix) {
  tensors.push_back({unused_name(text("{}_{}", tensors[like].name, suffix)), tensors[like].shape, tensors[like].dtype});
  return length(tensors) - 1;
}

std::vector<std::span<const Einsum>> Flattener::statements() const {
  std::vector<std::span<const Einsum>> found;
  for (auto first = graph.einsums.begin(); first != graph.einsums.end();) {
    const auto end = std::find_if(first + 1, graph.einsums.end(), [&](const Einsum& other) {
      return other.statement != first->statement || other.form->nest()->target != first->form->nest()->target;
    });
    found.emplace_back(first, end);
    first = end;
  }
  return found;
}

PlainAccess Flattener::access(PlainEinsum& einsum, const Scalar& element, TensorId tensor) {
  const TensorType& type = program.type(tensor);
  const std::string name = tensors[tensor].name;
  if (type.scales || type.is_sparse) einsum.note(text("Approximate: {} is taken as dense and without scales.", name));
  if (element.is_direct()) return {tensor, element.direct_subscripts()};
  if (element.slot() == 0) refuse(einsum.kernel, text("scatters into {}", name));
  if (type.routing) refuse(einsum.kernel, text("picks experts from {} by data", name));
  if (!program.tensors[tensor].is_external()) refuse(einsum.kernel, text("gathers from the intermediate {}", name));
  VariableMask picking = 0;
  for (const Scalar& subscript : element.operands())
    picking |= subscript.op() == Op::IndexValue ? 0 : subscript.variables();
  PlainAccess rows{derive(tensor, "rows"), join(variables_in(picking), element.direct_subscripts())};
  Shape& shape = tensors[rows.tensor].shape;
  shape.clear();
  for (const Index& subscript : rows.subscripts) shape.push_back(range_of(subscript, box_of(einsum.extents)).high + 1);
  einsum.note(text("Approximate: the input {} stands for what is gathered from {}, as if no row were picked twice.",
                   tensors[rows.tensor].name, name));
  return rows;
}

PlainEinsum Flattener::flatten(std::span<const Einsum> cases) {
  const Nest& first = *cases[0].form->nest();
  PlainEinsum einsum{.kernel = program.statements[cases[0].statement].kernel};
  for (const Axis& axis : first.axes) einsum.letters += letter_of(axis);
  for (const Range& range : first.box()) einsum.extents.push_back(range.high + 1);
  einsum.add(access(einsum, first.target, cases[0].tensors[0]));
  for (const Einsum& each : cases) {
    einsum.iterations = einsum.iterations | *each.effect->iterations;
    einsum.macs += each.macs;
    for (const Scalar& load : each.form->nest()->loads()) einsum.add(access(einsum, load, each.tensors[load.slot()]));
  }
  if (cases.size() > 1) einsum.note("Approximate: operands that only some iterations read are read by all.");
  if (first.scan_axis() >= 0) einsum.note("Approximate: this is a scan, and the order along its axis is not stated.");
  if (first.axes_of(AxisKind::Sequential) != 0)
    einsum.note("Approximate: the steps of a sequential loop are an ordinary axis, which a mapper may reorder.");
  einsum.fit();
  return einsum;
}

void Flattener::require_linear(PlainEinsum& einsum) const {
  if (PlainEinsum even = einsum; even.remove_divisions(false)) {
    einsum = std::move(even);
  } else if (!einsum.remove_divisions(true)) {
    refuse(einsum.kernel, "has a subscript with a division that no split of its axes removes");
  }
}

void Flattener::refuse(int kernel, const std::string& reason) const {
  fail("{} {}, which {} cannot express; export a part of the model without it, or use the dot format",
       kernel_title(program.kernels[kernel]), reason, format_);
}

std::string Flattener::comments(const PlainEinsum& einsum, std::string_view indent) const {
  const std::string work = einsum.macs.value > 0 ? text(": {} MACs", einsum.macs.value) : "";
  std::string lines = comment("From " + kernel_title(program.kernels[einsum.kernel]) + work, indent);
  for (const std::string& note : einsum.notes) lines += comment(note, indent);
  if (!einsum.iterations.exact())
    lines += comment("Approximate: some iterations were too intricate to find and are left out.", indent);
  return lines;
}

std::string identifier(std::string_view name) {
  // The end of a module path tells most.
  std::string word(name.substr(name.size() - std::min(name.size(), name_limit)));
  std::ranges::replace_if(word, [](char letter) { return !is_alphanumeric(letter); }, '_');
  return word;
}

std::string comment(std::string_view sentence, std::string_view indent) {
  std::string safe(sentence);
  std::ranges::replace_if(
      safe,
      [](char letter) {
        return !is_alphanumeric(letter) && std::string_view(" _.,:;/-+()[]'").find(letter) == std::string_view::npos;
      },
      '?');
  std::string lines;
  for (std::string_view rest = safe; !rest.empty();) {
    const std::size_t end =
        rest.size() <= comment_width ? rest.size() : std::min(rest.rfind(' ', comment_width), comment_width);
    lines += text("{}# {}\n", indent, rest.substr(0, end));
    rest.remove_prefix(end + static_cast<std::size_t>(end < rest.size() && rest[end] == ' '));
  }
  return lines;
}

}  // namespace solbound
