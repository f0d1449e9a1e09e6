// Names get a prefix, since AccelForge reads them as ISL, as SymPy and as Python, and each has words of its own.
#include <algorithm>

#include "solbound/report/export/cascade.h"
#include "solbound/report/export/export.h"
#include "solbound/support/text.h"

namespace solbound {
namespace {

using Names = std::vector<std::string>;

/// The mapper wants a name to have one range in all einsums. Guards may narrow a range, so then the names are private.
Names axis_names(const PlainEinsum& einsum, int number) {
  const bool is_box = einsum.iterations.size() == volume(einsum.extents);
  Names names;
  for (const Int extent : einsum.extents) {
    const std::string suffix = is_box ? std::to_string(extent) : text("e{}", number);
    names.push_back(text("{}{}_{}", einsum.letters[names.size()], names.size(), suffix));
  }
  return names;
}

/// In ISL's syntax. Without divisions it is SymPy's too.
std::string expression(const Names& axes, const Index& index) {
  std::string sum;
  for (const Index::Term& term : index.terms()) {
    std::string factor = term.atom ? expression(axes, term.atom->left) : axes[term.variable];
    if (term.atom) {
      const Int divisor = term.atom->right.constant();
      factor = term.atom->kind == Atom::Kind::Quotient ? text("floor(({})/{})", factor, divisor)
                                                       : text("(({}) % {})", factor, divisor);
    }
    if (std::abs(term.coefficient) != 1) factor = text("{}*{}", std::abs(term.coefficient), factor);
    if (!sum.empty()) sum += term.coefficient < 0 ? " - " : " + ";
    sum += sum.empty() && term.coefficient < 0 ? "-" + factor : factor;
  }
  if (sum.empty()) return std::to_string(index.constant());
  if (index.constant() == 0) return sum;
  return text("{} {} {}", sum, index.constant() < 0 ? '-' : '+', std::abs(index.constant()));
}

std::string iteration_space(const PlainEinsum& einsum, const Names& axes) {
  const Box box = box_of(einsum.extents);
  const auto limits = [&](int axis, Range range) {
    return text("{} <= {} < {}", range.low, axes[axis], range.high + 1);
  };
  std::vector<std::string> conditions;
  conditions.reserve(box.size() + 1);
  for (int axis = 0; axis < length(box); ++axis) conditions.push_back(limits(axis, box[axis]));
  if (einsum.iterations.size() < volume(box)) {
    std::vector<std::string> pieces;
    for (const Set::Piece& piece : einsum.iterations.pieces()) {
      std::vector<std::string> parts;
      for (int axis = 0; axis < length(box); ++axis) {
        if (piece.system.box[axis] != box[axis]) parts.push_back(limits(axis, piece.system.box[axis]));
      }
      for (const Index& guard : piece.system.guards) parts.push_back(expression(axes, guard) + " >= 0");
      pieces.push_back(joined(parts, " and "));
    }
    conditions.push_back("(" + joined(pieces, " or ") + ")");
  }
  return "\"" + joined(conditions, "\", \"") + "\"";
}

void note_mapper_limits(PlainEinsum& einsum) {
  const Int points = narrow(einsum.iterations.size());
  if (points < volume(einsum.extents)) {
    einsum.note(text("The {} iterations do not fill their box of {}, and AccelForge's mapper prices the box.", points,
                     volume(einsum.extents)));
  }
  if (einsum.macs.value > 0 && einsum.macs.value != points)
    einsum.note(text("Approximate: of the {} iterations, some repeat a product or are skipped.", points));
  for (const PlainAccess& access : einsum.accesses) {
    const auto is_shifted = [](const Index& subscript) {
      return subscript.constant() != 0 ||
             std::ranges::any_of(subscript.terms(), [](const Index::Term& term) { return term.coefficient < 0; });
    };
    if (std::ranges::any_of(access.subscripts, is_shifted))
      einsum.note("A subscript is shifted or reversed, and AccelForge's mapper sizes tiles as if they rose from zero.");
  }
}

std::string access_entry(const Names& axes, const PlainAccess& access, const PlainTensor& tensor, bool is_output) {
  std::vector<std::string> ranks;
  for (const Index& subscript : access.subscripts)
    ranks.push_back(text("R{}_{}: \"{}\"", access.tensor, ranks.size(), expression(axes, subscript)));
  return text("    - {{name: T_{}, projection: {{{}}}, bits_per_value: {}{}{}}}\n", tensor.name, joined(ranks),
              bits(tensor.dtype), is_output ? ", output: true" : "", tensor.is_weight ? ", persistent: true" : "");
}

}  // namespace

std::string accelforge_yaml(const Pass& pass) {
  Flattener flattener(pass, "an AccelForge workload");
  Cascade cascade = make_cascade(flattener);
  if (cascade.einsums.empty()) fail("no result is computed from data, so there is no einsum to export");
  std::string out = comment("An AccelForge workload, from solbound: the einsums that the results need.");
  for (const std::string& note : cascade.notes) out += comment(note);
  out += "workload:\n  einsums:\n";
  for (int k = 0; k < length(cascade.einsums); ++k) {
    PlainEinsum& einsum = cascade.einsums[k];
    einsum.subscript_scalars();
    note_mapper_limits(einsum);
    const Names axes = axis_names(einsum, k);
    out += flattener.comments(einsum, "  ");
    out += text("  - name: E{}_{}\n", k, identifier(flattener.program.kernels[einsum.kernel].name));
    if (einsum.is_copy) out += "    is_copy_operation: true\n";
    out += text("    iteration_space_shape: [{}]\n    tensor_accesses:\n", iteration_space(einsum, axes));
    for (const PlainAccess& access : einsum.accesses)
      out += access_entry(axes, access, flattener.tensors[access.tensor], &access == einsum.accesses.data());
  }
  return out;
}

}  // namespace solbound
