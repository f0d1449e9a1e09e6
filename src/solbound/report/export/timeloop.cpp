#include <algorithm>
#include <limits>
#include <set>

#include "solbound/report/export/export.h"
#include "solbound/report/export/plain.h"
#include "solbound/support/text.h"

namespace solbound {
namespace {

/// Timeloop's dimensions are single letters. YAML can read N and Y as booleans.
constexpr std::string_view dimension_names = "ABCDEFGHIJKLMOPQRSTUVWXZ";
constexpr int data_space_limit = 5;

std::string coefficient_name(Int value) { return text("{}{}", value < 0 ? "Minus" : "Times", std::abs(value)); }

/// An offset moves a data space and changes nothing else, so it is dropped.
std::string projection(const Indices& subscripts, std::set<Int>& coefficients) {
  std::vector<std::string> ranks;
  for (const Index& subscript : subscripts) {
    std::vector<std::string> terms;
    for (const Index::Term& term : subscript.terms()) {
      if (term.coefficient != 1) coefficients.insert(term.coefficient);
      terms.push_back(text("[{}{}]", dimension_names[term.variable],
                           term.coefficient == 1 ? "" : ", " + coefficient_name(term.coefficient)));
    }
    ranks.push_back("[" + joined(terms) + "]");
  }
  return "[" + joined(ranks) + "]";
}

void fit_to_timeloop(Flattener& flattener, PlainEinsum& einsum) {
  flattener.require_linear(einsum);
  std::set<int> seen;
  for (PlainAccess& access : einsum.accesses) {
    std::erase_if(access.subscripts, [](const Index& subscript) { return subscript.is_constant(); });
    if (seen.insert(access.tensor).second) continue;
    einsum.note(text("Approximate: each use of {} is a data space of its own.", flattener.tensors[access.tensor].name));
    access.tensor = flattener.derive(access.tensor, "again");
  }
  einsum.subscript_scalars();
  if (length(einsum.accesses) > data_space_limit)
    flattener.refuse(einsum.kernel, text("has a contraction on more than {} tensors", data_space_limit));
  if (length(einsum.extents) > length(dimension_names))
    flattener.refuse(einsum.kernel, text("needs more than {} dimensions", dimension_names.size()));
  for (const PlainAccess& access : einsum.accesses) {
    for (const Index& subscript : access.subscripts) {
      if (range_of(subscript, box_of(einsum.extents)).size() > std::numeric_limits<int>::max())
        flattener.refuse(einsum.kernel, "has a rank too long for 32 bits");
    }
  }
  if (const Int box = volume(einsum.extents); box != einsum.macs.value) {
    einsum.note(text(
        "Approximate: the problem is a box of {} points, with the masked, padded or repeated products in it.", box));
  }
}

std::string problem(const Flattener& flattener, const PlainEinsum& einsum, int number) {
  std::set<Int> coefficients;
  std::string spaces;
  for (const PlainAccess& access : einsum.accesses) {
    const PlainTensor& tensor = flattener.tensors[access.tensor];
    spaces += text("    - {{name: T_{}, projection: {}{}}}  # {} bits\n", tensor.name,
                   projection(access.subscripts, coefficients),
                   &access == einsum.accesses.data() ? ", read_write: true" : "", bits(tensor.dtype));
  }
  std::vector<std::string> dimensions;
  std::vector<std::string> extents;
  for (int axis = 0; axis < length(einsum.extents); ++axis) {
    dimensions.emplace_back(1, dimension_names[axis]);
    extents.push_back(text("{}: {}", dimension_names[axis], einsum.extents[axis]));
  }
  std::string out = "---\n" + flattener.comments(einsum, "");
  out += text("problem:\n  shape:\n    name: E{}_{}\n    dimensions: [{}]\n", number,
              identifier(flattener.program.kernels[einsum.kernel].name), joined(dimensions));
  if (!coefficients.empty()) out += "    coefficients:\n";
  for (const Int value : coefficients) out += text("    - {{name: {}, default: {}}}\n", coefficient_name(value), value);
  return out + text("    data_spaces:\n{}  instance: {{{}}}\n", spaces, joined(extents));
}

}  // namespace

std::string timeloop_yaml(const Pass& pass) {
  Flattener flattener(pass, "a Timeloop problem");
  std::string problems;
  int count = 0;
  for (const std::span<const Einsum> cases : flattener.statements()) {
    if (std::ranges::none_of(cases, [](const Einsum& each) { return each.macs.value > 0; })) continue;
    PlainEinsum einsum = flattener.flatten(cases);
    fit_to_timeloop(flattener, einsum);
    problems += problem(flattener, einsum, count++);
  }
  if (count == 0)
    fail("Timeloop's problems are contractions, and the results need none; use the accelforge or dot format");
  std::string heading = comment(
      text("Timeloop problems, from solbound: a document for each contraction that the results need, {} in all. Other "
           "work is left out. Give Timeloop one document at a time, without its separator.",
           count));
  for (const OpaqueOperator& opaque : pass.opaque())
    heading += comment(text("The operator {} is opaque, so any contraction in it is missing.", opaque.name));
  return heading + problems;
}

}  // namespace solbound
