#pragma once

// What the finders of advice share.
#include <map>
#include <string>
#include <vector>

#include "solbound/diagnose/advice/advice.h"

namespace solbound {

/// By kernel, its `unfused` time over all the passes.
std::vector<Seconds> kernel_times(const Stretch& stretch, const Roofline& roofline);

/// The stretch with `change`, which takes a workload and gives a program, applied to both of its ends.
template <class Change>
Stretch changed_stretch(const Stretch& stretch, const Change& change) {
  const Workload last(change(stretch.last));
  return {stretch.passes == 1 ? last : Workload(change(stretch.first)), last, stretch.passes};
}

/// A stretch on a device. Both ends have the same kernels, so its structure is read from the last.
struct PricedPass {
  PricedPass(Stretch stretch, std::string name, const Device& device, const AdviceOptions& options);

  Stretch stretch;
  std::string name;
  const Device* device;
  const AdviceOptions* options;
  Roofline roofline;
  /// Its `cache_aware`.
  Seconds limit;
  std::vector<Seconds> times;
  /// By kernel, its time in a trace, or its bound if the trace does not show it. Empty without a trace.
  std::vector<Seconds> measured;

  const Workload& workload() const { return stretch.last; }
  const Program& program() const { return stretch.last.program(); }
  /// `found` with the figures and the sites of a change that takes `kernels` to the time `after`.
  Opportunity priced(Opportunity found, const std::vector<int>& kernels, Seconds after) const;
  /// `found` with the figures of `cache_aware` instead.
  Opportunity against_limit(Opportunity found) const;
};

/// Gathers opportunities, and adds up those that are the same edit.
class Findings {
 public:
  /// One more place, or more passes through the same. Places are equal if their source lines or their kernels are.
  void add(const PricedPass& pass, const std::vector<int>& kernels, const Opportunity& found);
  /// A part of the one opportunity with this kind, sentence, pass and `place`.
  void add(const Opportunity& found, const std::string& place = "");

  std::vector<Opportunity> opportunities;
  std::vector<std::string> notes;

 private:
  Opportunity& merge(const std::string& key, const Opportunity& found);

  std::map<std::string, std::size_t> positions_;
  std::map<std::pair<std::string, const PricedPass*>, Int> counts_;
};

// fusion.cpp
void find_fusions(const PricedPass& pass, const std::vector<bool>& is_needless, Findings& findings);
// waste.cpp
/// Returns, by kernel, whether it can go altogether.
std::vector<bool> find_waste(const PricedPass& pass, Findings& findings);
/// Returns how long the device waits for launches.
Seconds find_launch_waits(const PricedPass& pass, Findings& findings);
// what_ifs.cpp and algebra.cpp. If the run `is_fused`, they compare `cache_aware`.
void find_what_ifs(const std::vector<PricedPass>& passes, bool is_fused, Findings& findings);
void find_algebra(const PricedPass& pass, bool is_fused, Findings& findings);
// batch.cpp
void find_batch(const std::vector<PricedPass>& passes, Findings& findings);
// measured.cpp
/// Fills `pass.measured`, and adds what only a trace shows.
void use_trace(const Attribution& run, PricedPass& pass, Findings& findings);

}  // namespace solbound
