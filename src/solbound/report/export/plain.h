#pragma once

#include <span>
#include <string>
#include <vector>

#include "solbound/einsum/pass.h"

namespace solbound {

struct PlainTensor {
  /// Letters, digits and `_`. No two tensors share one.
  std::string name;
  Shape shape;
  DType dtype;
  bool is_weight = false;
};

struct PlainAccess {
  int tensor;
  Indices subscripts;
  bool operator==(const PlainAccess&) const = default;
};

/// An einsum as mappers take it: what it touches, without its arithmetic.
struct PlainEinsum {
  int kernel = none;
  Set iterations;
  /// Encloses the iterations, from zero.
  Shape extents;
  /// A lower-case letter for each axis.
  std::string letters;
  /// The output comes first.
  std::vector<PlainAccess> accesses;
  Macs macs;
  bool is_copy = false;
  /// Where this departs from the einsum graph.
  std::vector<std::string> notes;

  void note(std::string sentence);
  void add(PlainAccess access);
  /// Shrinks the extents to the iterations, and drops the axes that have one value or that no subscript uses.
  void fit();
  /// Splits axes until no subscript divides. Unless `ragged`, only by factors of their extents. False if that fails.
  bool remove_divisions(bool ragged);
  /// Gives each access to a scalar a subscript, on a new axis with one value.
  void subscript_scalars();
};

/// Makes plain einsums of one pass for one format.
class Flattener {
 public:
  Flattener(const Pass& pass, std::string_view format);

  /// The nodes of the graph, those together that are cases of one statement and write alike.
  std::vector<std::span<const Einsum>> statements() const;
  PlainEinsum flatten(std::span<const Einsum> cases);
  /// A further tensor with the type of `like`.
  int derive(int like, std::string_view suffix);
  void require_linear(PlainEinsum& einsum) const;
  [[noreturn]] void refuse(int kernel, const std::string& reason) const;
  /// The kernel, the work and the notes.
  std::string comments(const PlainEinsum& einsum, std::string_view indent) const;

  const Program& program;
  const EinsumGraph& graph;
  /// The program's tensors, then the derived ones.
  std::vector<PlainTensor> tensors;

 private:
  PlainAccess access(PlainEinsum& einsum, const Scalar& element, TensorId tensor);
  std::string unused_name(std::string_view wanted);

  std::string_view format_;
  std::unordered_map<std::string, int> name_uses_;
};

/// With `_` for all but letters and digits.
std::string identifier(std::string_view name);
/// YAML comment lines. Whatever a YAML or template parser could act on is replaced.
std::string comment(std::string_view sentence, std::string_view indent = "");

}  // namespace solbound
