#pragma once

#include <cstddef>
#include <vector>

#include "solbound/hardware/calibration/kernels.h"

namespace solbound {

/// The length of one trial: short enough to fit between the interruptions of a busy machine.
inline constexpr double trial_seconds = 1e-3;

/// What one thread did in each trial of a run. All threads' trials start at the same instants.
struct ThreadTrials {
  std::vector<double> work;
  std::vector<bool> was_interrupted;

  explicit ThreadTrials(std::size_t trials) : work(trials), was_interrupted(trials) {}
  /// Spreads a piece of work evenly over the trials that it spans. Times are from the start of the first.
  void add(double start, double end, double amount);
};

/// Work a second, of all threads together.
struct MeasuredRate {
  /// In the best trial.
  double together = 0;
  /// The sum of each thread's best trial. It is never lower, and is too high where threads compete.
  double apart = 0;
  /// The share of the trials in which every thread kept its processor.
  double undisturbed = 0;
};

MeasuredRate best_trial(const std::vector<ThreadTrials>& threads);

/// Operations a second, a multiply-accumulate counting as two, with a thread on each of `processors`.
MeasuredRate measure_arithmetic(const ArithmeticKernel& kernel, const std::vector<int>& processors, double seconds);

/// Bytes a second for each kernel in turn, over a working set of `bytes` that the threads divide among them.
std::vector<MeasuredRate> measure_memory(const std::vector<MemoryKernel>& kernels, const std::vector<int>& processors,
                                         std::size_t bytes, double seconds_each);

}  // namespace solbound
