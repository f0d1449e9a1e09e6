#pragma once

// What a checker needs to know of a program that someone else wrote, and the changes that it may make.
#include <map>
#include <string>
#include <vector>

#include "solbound/ir/program.h"

namespace solbound {

struct Declared {
  std::string name;
  /// As written, but `return` for a result and `update` for a new version.
  std::string role;
  std::string dtype;
  /// As written.
  std::vector<std::string> extents;
  Shape shape;
  TensorId tensor;
  /// The first version of its storage.
  TensorId storage;
  /// No data flows into it.
  bool is_constant;
  bool has_scales;
  bool is_sparse;
};

struct Outline {
  SizeValues sizes;
  /// The tensors in order, then the results.
  std::vector<Declared> tensors;
  /// The built-ins that it calls, and `constant` if it has such a kernel.
  std::vector<std::string> features;
};

/// At the sizes in force.
Outline outline(const Program& program);

/// The same program with other element types, by name, for some tensors. Their later versions follow.
Program with_types(Program program, const std::map<TensorId, std::string>& types);
/// The same program with `reduce` for `contract`, so that the rule alone finds its contractions.
Program without_contract_marks(Program program);

}  // namespace solbound
