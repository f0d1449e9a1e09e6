#pragma once

#include <string>
#include <unordered_set>
#include <vector>

#include "solbound/ir/program.h"

namespace solbound {

/// Writes the parts of one program as text that parses back to the same.
class Printer {
 public:
  explicit Printer(const Program& program);

  const std::string& name(TensorId tensor) const { return tensor_names_[tensor]; }
  /// Names the axes for the calls that follow.
  void enter(const std::vector<Axis>& axes);
  const std::string& axis(int variable) const { return axis_names_[variable]; }

  std::string index(const Index& value) const;
  std::string conditions(const Indices& guards) const;
  /// `target += body`
  std::string assignment(const Nest& nest, const std::vector<TensorId>& tensors) const;
  std::string scalar(const Scalar& value, const std::vector<TensorId>& tensors, int precedence = 0) const;
  std::string call(const Call& builtin, const std::vector<TensorId>& tensors) const;
  std::string declaration(TensorId tensor) const;
  /// Enters the axes.
  std::string axis_list(const std::vector<Axis>& axes);

 private:
  std::string operand(const Index& value) const;
  std::string term(const Index::Term& value, bool leading) const;
  std::string unused_name(std::string wanted) const;

  const Program& program_;
  std::unordered_set<std::string> taken_;
  std::vector<std::string> tensor_names_;
  std::vector<std::string> axis_names_;
};

std::string print_program(const Program& program);

}  // namespace solbound
