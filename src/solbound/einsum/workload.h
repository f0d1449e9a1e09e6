#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "solbound/einsum/routing.h"
#include "solbound/einsum/simplify.h"
#include "solbound/einsum/usage.h"

namespace solbound {

struct Assumption {
  std::string text;
  /// Whether the bound can be too high because of it. Most make it too low, which is safe.
  bool errs_upward = false;
};

struct OpaqueOperator {
  std::string name;
  Site site;
  Int calls = 0;
};

struct Lifted {
  Program program;
  EinsumGraph graph;
};

/// All that is known of a program without a device. Copies share the analysis.
class Workload {
 public:
  /// Programs that were parsed from text are verified. `assumptions` are those that the program's maker has made.
  explicit Workload(Program program, std::vector<Assumption> assumptions = {});

  /// With its named sizes.
  const Program& source() const { return state_->source.sizes.empty() ? state_->program : state_->source; }
  /// With its sizes bound.
  const Program& program() const { return state_->program; }
  const EinsumGraph& graph() const { return state_->graph; }
  const std::vector<Usage>& usage() const { return state_->usage; }
  /// By kernel, as written.
  const std::vector<const Cost*>& kernel_costs() const { return state_->kernel_costs; }
  const MemoryUse& memory() const { return state_->memory; }
  const std::vector<Assumption>& assumptions() const { return state_->assumptions; }
  const std::vector<OpaqueOperator>& opaque() const { return state_->opaque; }
  const std::optional<ExpectedExperts>& experts() const { return state_->experts; }
  /// As `at_its_kindest` makes the program, lifted on first use. Null if that is the same program.
  const Lifted* kindest() const;
  /// Whether any kernel belongs to a backward pass or an optimiser.
  bool is_training() const;

 private:
  struct State {
    Program source;
    Program program;
    mutable Context context;
    EinsumGraph graph;
    std::vector<Usage> usage;
    Memo<Cost> cost_store;
    std::vector<const Cost*> kernel_costs;
    MemoryUse memory;
    std::vector<Assumption> assumptions;
    std::vector<OpaqueOperator> opaque;
    std::optional<ExpectedExperts> experts;
    /// Not a once_flag, which some C libraries leave locked after an exception.
    mutable std::mutex kindest_lock;
    mutable bool is_kindest_known = false;
    mutable std::optional<Lifted> kindest;
  };
  std::shared_ptr<const State> state_;
};

}  // namespace solbound
