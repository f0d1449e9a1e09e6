#pragma once

#include <vector>

#include "solbound/bounds/bounds.h"

namespace solbound {

/// Puts kernels into groups that can each run as one. A group runs where its last kernel did, and no merge is allowed
/// that would run it after something that waits for it. So every group is convex, and all can be applied at once.
class KernelGroups {
 public:
  explicit KernelGroups(const Program& program);

  /// A group is named by its last kernel.
  int group_of(int kernel) const { return group_of_[kernel]; }
  /// In order. Empty for a kernel that names no group.
  const std::vector<int>& members(int group) const { return members_[group]; }
  /// The other groups whose values a group reads, or that read its values, in order.
  std::vector<int> producers(int group) const { return neighbours(group, producers_); }
  std::vector<int> consumers(int group) const { return neighbours(group, consumers_); }

  /// Makes one group of several, if that is legal.
  bool merge(const std::vector<int>& groups);
  /// A version of the program with one kernel for each group. The kernels that name no group are left empty.
  Program applied_to(Program program) const;

 private:
  using Edges = std::vector<std::vector<int>>;
  std::vector<int> neighbours(int group, const Edges& edges) const;

  const Program& program_;
  std::vector<int> group_of_;
  Edges members_;
  Edges producers_;
  Edges consumers_;
  /// The consumers, and the kernels that overwrite what a kernel has used.
  Edges followers_;
  /// The consumers that need all of a kernel's output before they start, as a gather does of its table.
  Edges barred_;
  std::vector<bool> is_fusable_;
};

/// The traffic that on-chip storage of `device` provably forces on some kernels of a pass that run as one.
Bytes forced_traffic(const Pass& pass, const std::vector<int>& kernels, const Device& device);

}  // namespace solbound
