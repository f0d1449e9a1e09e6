#pragma once

#include <optional>
#include <vector>

#include "solbound/bounds/schedule/group.h"

namespace solbound {

/// Consecutive nodes whose operands come from memory, and whose tensors go there if a later node reads them.
/// Holds the ways to compute them, apart from the capacity.
class Run {
 public:
  /// With `may_split`, each node by itself is one of the ways.
  Run(const Nodes& nodes, int first, int end, bool may_fuse, bool may_split);

  /// What it moves if everything fits.
  double least_traffic() const { return resident_.traffic; }
  /// The way with the least traffic, if any fits and moves less than `limit`.
  std::optional<std::vector<Stage>> best(double capacity, double limit);
  int first() const { return first_; }

 private:
  /// A group, and what it stores.
  struct Fused {
    Group group;
    Stage stage;
  };
  using Plan = std::vector<Fused>;

  void make_plans();
  Plan plan(const std::set<int>& apart) const;
  Fused fused(int sink, int first, std::set<int>& stored, const std::set<int>& wanted) const;
  static std::optional<Stage> tiled(const Fused& fused, double capacity);
  std::optional<std::vector<Stage>> split(double capacity) const;

  const Nodes& nodes_;
  int first_;
  int end_;
  bool may_fuse_;
  bool may_split_;
  Stage resident_;
  std::vector<Plan> plans_;
};

double traffic_of(const std::vector<Stage>& stages);

}  // namespace solbound
