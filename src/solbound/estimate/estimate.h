#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "solbound/einsum/workload.h"
#include "solbound/estimate/kernel_model.h"

namespace solbound {

/// What good software reaches today. It is no bound, and no verdict may rest on it.
struct Estimate {
  Forecast eager;
  Forecast tuned;
  /// The device whose terms it rests on, if that is another.
  std::optional<std::string> borrowed_from;

  Estimate& operator+=(const Estimate& other);
  void divide_times(double by);
  /// No part of its ranges is below `least`, and the tuned time is not above the eager one.
  Estimate no_faster_than(Seconds least) const;
};
void describe(Fields& field, const Estimate& estimate);
void describe_estimate(Fields& field, const std::optional<Estimate>& estimate);

/// The kernels of a phase, on any device. Equal ones are kept once.
class PhaseKernels {
 public:
  explicit PhaseKernels(const Phase& phase);

  /// Those at some share of the way to other sizes. Nothing if the two have other kernels.
  std::optional<PhaseKernels> towards(const PhaseKernels& last, double share) const;
  bool agrees_with(const PhaseKernels& other) const;
  /// One pass at some share of the way from the first to the last, which may lie beyond them.
  PhaseKernels at(double share) const;
  /// Whether the first and the last pass have the same kernels.
  bool has_like_ends() const { return has_like_ends_; }
  /// What the first and the last pass read with even routing, beyond the fewest experts.
  std::pair<double, double> further_expert_bytes() const;
  /// The kernels that a host launches in one pass.
  double launches(Software software) const;
  /// Of all the passes. It may be below the bounds.
  Estimate estimate(const KernelModel& model) const;
  /// Changes a kernel, as several devices do that share it, and returns how often it then runs.
  using Change = std::function<double(KernelWork&)>;
  Forecast time_of(const KernelModel& model, Software software, const Change& change = {}) const;

 private:
  struct Equals {
    KernelWork first;
    KernelWork last;
    double count = 0;
  };
  std::vector<Equals> distinct(std::vector<KernelWork> first, std::vector<KernelWork> last);
  bool is_like(const PhaseKernels& other) const;

  /// By `Software`.
  std::array<std::vector<Equals>, 2> kernels_;
  Int passes_;
  bool has_like_ends_ = true;
};

/// Of what a workload times.
class WorkloadKernels {
 public:
  explicit WorkloadKernels(const Workload& workload);

  /// It may be below the bounds.
  Estimate estimate(const KernelModel& model) const;
  /// Nothing on a device without terms.
  std::optional<Estimate> estimate(const Device& device, Fp32Policy policy, Seconds least) const;

  std::vector<PhaseKernels> phases;
  double repeats;
};

/// Of all of a workload, and of a language model's tokens.
struct WholeEstimate {
  Estimate whole;
  std::optional<Estimate> first_token;
  /// Of the mean decode step.
  std::optional<Estimate> per_token;
};
/// From those of all its phases.
WholeEstimate sum_of_estimates(const Workload& workload, const std::vector<Estimate>& by_phase);
void describe_estimates(Fields& field, const std::optional<WholeEstimate>& estimate);

std::optional<Estimate> find_estimate(const Workload& workload, const Device& device, Fp32Policy policy, Seconds least);

/// By kernel as written, its eager time over all the passes.
std::vector<Seconds> eager_times(const Phase& phase, const KernelModel& model);

}  // namespace solbound
