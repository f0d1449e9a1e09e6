#pragma once

#include <string>
#include <utility>
#include <vector>

#include "solbound/ir/program.h"

namespace solbound {

/// Gathers the axes and guards of one statement.
class Axes {
 public:
  Index add(AxisKind kind, Index extent, std::string name = "");
  Indices add(AxisKind kind, const Shape& extents);
  Index parallel(const Index& extent) { return add(AxisKind::Parallel, extent); }
  Indices parallel(const Shape& extents) { return add(AxisKind::Parallel, extents); }
  Index reduce(const Index& extent) { return add(AxisKind::Reduce, extent); }
  Indices reduce(const Shape& extents) { return add(AxisKind::Reduce, extents); }
  Index contract(const Index& extent) { return add(AxisKind::Contract, extent); }

  /// Keeps the points where `guard` is at least zero.
  void where(Index guard) { guards_.push_back(std::move(guard)); }
  /// Keeps the points where 0 <= index < extent.
  void within(const Index& index, Int extent);

  const std::vector<Axis>& list() const { return axes_; }
  const Indices& guards() const { return guards_; }

 private:
  std::vector<Axis> axes_;
  Indices guards_;
};

/// Builds a program in order. In the expressions handed to it, the slot of a load is a tensor's id.
class ProgramBuilder {
 public:
  Index add_size(std::string name, Index value);
  TensorId add_tensor(Tensor tensor);
  /// A new version of `base`, in the same storage.
  TensorId add_update(TensorId base, std::string name = "");

  void begin_kernel(std::string name, KernelKind kind = KernelKind::Plain, std::shared_ptr<const Site> site = nullptr);
  void end_kernel() { kernel_ = none; }
  bool in_kernel() const { return kernel_ != none; }
  /// Returns the loop's index.
  Index begin_loop(Index extent, std::string name = "");
  void end_loop() { loop_ = program_.loops[loop_].parent; }

  /// The axes that a statement here starts with: those of the open loops.
  Axes axes() const;
  /// A statement outside any kernel is a kernel of its own.
  void add(const Axes& axes, const Scalar& target, Combine combine, const Scalar& body, int offset = none);
  void add(Call call, std::vector<TensorId> tensors, int offset = none);
  void add_result(Result result) { program_.results.push_back(std::move(result)); }

  const Program& program() const { return program_; }
  Program finish() { return std::move(program_); }

 private:
  void place(Statement statement);

  Program program_;
  int kernel_ = none;
  int loop_ = none;
};

}  // namespace solbound
