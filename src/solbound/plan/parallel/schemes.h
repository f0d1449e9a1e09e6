#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "solbound/plan/parallel/exchange.h"

namespace solbound {

/// One way for devices to share a job.
struct SchemeRules {
  Scheme scheme;
  std::string_view name;
  /// Each of its groups is a replica: it takes a share of the samples, holds the weights, and adds up gradients.
  bool splits_batch = false;
  /// Its replicas share out the weights of experts, in place of each holding them all.
  bool splits_experts = false;
  /// What it exchanges besides those gradients, if anything. `devices` are those of the whole job.
  Collectives (*collectives)(Dataflow& flow, Int ways, Int devices) = nullptr;
  std::vector<Assumption> assumptions;
};

/// In the order of `Scheme`.
const std::vector<SchemeRules>& schemes();
std::span<const std::string_view> scheme_names();

}  // namespace solbound
