#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "solbound/einsum/lift.h"
#include "solbound/einsum/routing.h"
#include "solbound/einsum/usage.h"

namespace solbound {

struct Assumption {
  std::string text;
  /// Whether the bound can be too high because of it. Most make it too low, which is safe.
  bool errs_upward = false;
  /// Whether a report lists it among its warnings.
  bool is_warning = false;
};

struct OpaqueOperator {
  std::string name;
  Site site;
  Int calls = 0;
};

struct BestCase;

/// One run of a program, with all that is known of it without a device. Copies share the analysis.
class Pass {
 public:
  /// Programs that were parsed from text are verified. `assumptions` are those that the program's maker has made.
  explicit Pass(Program program, std::vector<Assumption> assumptions = {});

  /// With its named sizes.
  const Program& source() const { return state_->source.sizes.empty() ? program() : state_->source; }
  /// With its sizes bound.
  const Program& program() const { return *state_->program; }
  const Lifted& lifted() const { return *state_->lifted; }
  const EinsumGraph& graph() const { return lifted().graph; }
  const std::vector<Usage>& usage() const { return state_->usage; }
  /// By kernel, as written.
  const std::vector<const Cost*>& kernel_costs() const { return state_->kernel_costs; }
  const MemoryUse& memory() const { return state_->memory; }
  const std::vector<Assumption>& assumptions() const { return state_->assumptions; }
  const std::vector<OpaqueOperator>& opaque() const { return state_->opaque; }
  const std::optional<ExpectedExperts>& experts() const { return state_->experts; }
  /// As `with_fewest_rows` makes the program, lifted on first use. `lifted()` if that is the same program.
  const Lifted& fewest_rows() const;
  /// Made on first use. A later stage makes it, so it is passed in; see rewrite/best_case/best_case.h.
  const BestCase& best_case(std::shared_ptr<const BestCase> (*make)(const Pass&, Context&)) const;
  bool is_training() const { return solbound::is_training(program()); }

 private:
  struct State {
    Program source;
    std::shared_ptr<const Program> program;
    mutable Context context;
    std::shared_ptr<const Lifted> lifted;
    std::vector<Usage> usage;
    Memo<Cost> cost_store;
    std::vector<const Cost*> kernel_costs;
    MemoryUse memory;
    std::vector<Assumption> assumptions;
    std::vector<OpaqueOperator> opaque;
    std::optional<ExpectedExperts> experts;
    /// Not a once_flag, which some C libraries leave locked after an exception.
    mutable std::recursive_mutex lock;
    mutable std::shared_ptr<const Lifted> fewest_rows;
    mutable std::shared_ptr<const BestCase> best_case;
  };
  std::shared_ptr<const State> state_;
};

}  // namespace solbound
