#include "solbound/ir/builder.h"

#include <algorithm>

namespace solbound {

Index Axes::add(AxisKind kind, Index extent, std::string name) {
  axes_.push_back({kind, std::move(extent), std::move(name)});
  return Index::variable(length(axes_) - 1);
}

Indices Axes::add(AxisKind kind, const Shape& extents) {
  Indices indices;
  for (const Int extent : extents) indices.push_back(add(kind, extent));
  return indices;
}

void Axes::within(const Index& index, Int extent) {
  where(index);
  where(extent - 1 - index);
}

Index ProgramBuilder::add_size(std::string name, Index value) {
  program_.sizes.push_back({std::move(name), std::move(value)});
  return Index::variable(first_size_variable + length(program_.sizes) - 1);
}

TensorId ProgramBuilder::add_tensor(Tensor tensor) {
  program_.tensors.push_back(std::move(tensor));
  return length(program_.tensors) - 1;
}

TensorId ProgramBuilder::add_update(TensorId base, std::string name) {
  return add_tensor({program_.tensors[base].type, Role::Temp, base, std::move(name)});
}

void ProgramBuilder::begin_kernel(std::string name, KernelKind kind, std::shared_ptr<const Site> site) {
  kernel_ = length(program_.kernels);
  program_.kernels.push_back({std::move(name), kind, std::move(site), loop_});
}

Index ProgramBuilder::begin_loop(Index extent, std::string name) {
  program_.loops.push_back({std::move(extent), loop_, std::move(name)});
  loop_ = length(program_.loops) - 1;
  return Index::variable(length(program_.loop_path(loop_)) - 1);
}

Axes ProgramBuilder::axes() const {
  Axes open;
  for (const int loop : program_.loop_path(loop_)) {
    open.add(AxisKind::Sequential, program_.loops[loop].extent, program_.loops[loop].name);
  }
  return open;
}

void ProgramBuilder::add(const Axes& axes, const Scalar& target, Combine combine, const Scalar& body, int offset) {
  std::vector<TensorId> tensors{target.slot()};
  const auto number_slots = [&](const Scalar& node) {
    if (node.op() != Op::Load) return node;
    const auto slot = static_cast<int>(std::find(tensors.begin() + 1, tensors.end(), node.slot()) - tensors.begin());
    if (slot == length(tensors)) tensors.push_back(node.slot());
    return Scalar::load(slot, node.operands());
  };
  std::vector<Scalar> subscripts;
  for (const Scalar& subscript : target.operands()) subscripts.push_back(subscript.rewrite(number_slots));
  Nest nest{axes.list(), axes.guards(), combine, Scalar::load(0, std::move(subscripts)), body.rewrite(number_slots)};
  place({.nest = std::make_shared<const Nest>(std::move(nest)), .tensors = std::move(tensors), .offset = offset});
}

void ProgramBuilder::add(Call call, std::vector<TensorId> tensors, int offset) {
  place({.call = std::make_shared<const Call>(std::move(call)), .tensors = std::move(tensors), .offset = offset});
}

void ProgramBuilder::place(Statement statement) {
  const bool alone = !in_kernel();
  if (alone) {
    const std::string target = statement.outputs() > 0 ? program_.tensors[statement.tensors[0]].name : "";
    begin_kernel(target.empty() ? "statement" : target);
  }
  statement.kernel = kernel_;
  statement.loop = loop_;
  program_.statements.push_back(std::move(statement));
  if (alone) end_kernel();
}

}  // namespace solbound
