#pragma once

#include <optional>

#include "solbound/plan/serving/device_pool.h"

namespace solbound {

/// What an engine's scheduler and sampler leave the device idle for in each step. Public traces show 0.03 to 0.8 ms.
inline constexpr Seconds step_overhead{0.5e-3};

/// How fast a server goes, in the mean over its requests.
struct Pace {
  Seconds first_token{};
  Seconds per_token{};
  /// Of all the answers together. Infinite where a floor is zero.
  double tokens_per_second = 0;
};
void describe(Fields& field, const Pace& pace);

struct EstimatedPace {
  Pace likely;
  Pace fast;
  Pace slow;
  /// The sequences that decode in a step, on all the engines.
  double batch = 0;
};

/// A server that always has the same number of requests: each that ends is replaced at once.
/// The pools must outlive it.
class SteadyState {
 public:
  /// With a pool for `prompts`, the first only decodes.
  SteadyState(const RequestMix& mix, const DevicePool& pool, const DevicePool* prompts = nullptr)
      : mix_(mix), pool_(&pool), prompts_(prompts) {}

  struct Floors {
    Pace floor;
    Pace hard_floor;
    Pace even_routing;
    Bottleneck bottleneck = Bottleneck::Memory;
  };
  Floors floors(double concurrency) const;
  /// Nothing on a device without terms, or if engines cannot hold one sequence. It may be below the floors.
  std::optional<EstimatedPace> estimate(double concurrency) const;

 private:
  /// One request's life on one engine.
  struct Cycle {
    Forecast first_token;
    Forecast per_step;
    double batch = 0;
  };
  Cycle together(double sequences) const;
  Cycle apart(double sequences) const;
  /// The mean first token of requests that all come at once.
  Forecast burst(double sequences) const;

  RequestMix mix_;
  const DevicePool* pool_;
  const DevicePool* prompts_;
};

}  // namespace solbound
