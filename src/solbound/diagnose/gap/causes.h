#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "solbound/bounds/credits.h"

namespace solbound {

/// Why time was spent beyond the bound. docs/traces.md defines each.
enum class Cause : std::uint8_t {
  Host,
  Input,
  Synchronisation,
  Copies,
  Communication,
  Layout,
  Fusable,
  SlowCompute,
  SlowMemory,
  Contention,
  Unattributed,
};
inline constexpr std::array<std::string_view, 11> cause_names{
    "launch_and_host",       "waiting_for_input", "synchronisation", "host_device_copies",
    "exposed_communication", "layout_and_casts",  "fusable_traffic", "slow_compute_kernels",
    "slow_memory_kernels",   "stream_contention", "unattributed"};

inline constexpr std::array<std::string_view, cause_names.size()> cause_meanings{"Launch overhead and host time",
                                                                                 "Waiting for input",
                                                                                 "Synchronisation",
                                                                                 "Copies between host and device",
                                                                                 "Communication that nothing overlaps",
                                                                                 "Layout changes and casts",
                                                                                 "Traffic that fusion would remove",
                                                                                 "Slow compute-bound kernels",
                                                                                 "Slow memory-bound kernels",
                                                                                 "Contention between streams",
                                                                                 "What has no known cause"};

struct Causes {
  std::array<Seconds, cause_names.size()> times{};

  Seconds& operator[](Cause cause) { return times[static_cast<std::size_t>(cause)]; }
  Seconds operator[](Cause cause) const { return times[static_cast<std::size_t>(cause)]; }
  Seconds total() const;
  void add(const Causes& other, double factor = 1);
  /// Takes up to `amount` away, from `first` in proportion and then from all in proportion.
  void reduce(Seconds amount, std::initializer_list<Cause> first);
};

/// A measurement below its hard floor.
struct Violation {
  enum class Kind : std::uint8_t { Call, Step, Run } kind = Kind::Run;
  std::string name;
  std::string operands;
  /// How many are below it. `measured` is the shortest.
  Int count = 1;
  Seconds measured{};
  Seconds floor{};
  /// Of a call, the limit that it breaks.
  std::string reason;
};

/// What the gap needs of a model's analysis.
struct ModelBounds {
  Seconds hard_floor{};
  Seconds cache_aware{};
  Seconds unfused{};
  double macs = 0;
  double nominal_macs = 0;
  std::vector<Credit> credits;
  bool is_compute_bound = false;
  /// Of steps that differ, the hard floor of each. The other figures are then their means.
  std::vector<Seconds> step_floors;
};

/// The causes are never negative, and add up to `measured - bound`, or to zero if that is negative.
struct GapSplit {
  enum class Basis : std::uint8_t { OperatorFloors, CacheAware, HardFloor } basis = Basis::OperatorFloors;
  Seconds measured{};
  Seconds bound{};
  Causes causes;
  std::vector<Violation> violations;
  /// What fusion could save. Without a model it is an estimate, and part of it lies inside `bound`.
  Seconds fusion_saving{};
  /// What explains a time between a model's hard floor and its `cache_aware`.
  std::vector<CreditKind> needed;
};

/// For a time with no trace: all is unattributed. The bound is `cache_aware`, or the hard floor if the time beats that.
GapSplit bare_gap(Seconds measured, const ModelBounds& model);

}  // namespace solbound
