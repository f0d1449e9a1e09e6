#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "solbound/bounds/bounds.h"
#include "solbound/einsum/retype.h"

namespace solbound {

/// What a plan times: a workload's run, or a language model's answer, first token or mean decode step.
/// It keeps its proofs from one device to the next, so only one thread may use it.
class PlanSubject {
 public:
  /// `per` must be empty.
  PlanSubject(const Pass& pass, std::string_view per);
  /// `per` is "answer", which is what empty means, "token" or "first-token".
  PlanSubject(const Generation& generation, std::string_view per);

  /// The same program with other sizes and types, without capturing it again.
  PlanSubject changed(const SizeValues& sizes, const TypeChanges& types) const;

  /// "run", or as `per` was given.
  const std::string& per() const { return per_; }
  /// The passes that are timed.
  std::vector<Phase> timed() const;
  /// How many times they hold what is timed: the decode steps of a time per token, or else 1.
  double repeats() const { return repeats_; }
  /// The sequences that are served at once.
  Int batch() const { return batch_; }
  /// The most of any pass, timed or not.
  MemoryUse memory() const;
  /// The same of what any implementation must hold.
  Bytes least_resident() const;

  /// Times are for one repeat; counts are for all.
  Bounds bounds(const Device& device, Fp32Policy policy, FloorOptions options = {}) const;

 private:
  std::vector<Phase> phases_;
  std::string per_;
  double repeats_ = 1;
  Int batch_ = 1;
  mutable KeptProofs proofs_;
};

}  // namespace solbound
