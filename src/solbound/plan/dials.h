#pragma once

#include <span>
#include <string>
#include <vector>

#include "solbound/plan/subject.h"

namespace solbound {

/// A device some of whose figures can be set, cheaply enough to do it millions of times.
class Dials {
 public:
  /// A key is that of a figure that the device states, "on_chip" for its whole capacity, or "peak" for a factor on
  /// every peak. As in a device file, what is stated per core follows "cores".
  Dials(Device device, const std::vector<std::string>& keys);
  Dials(const Dials&) = delete;
  Dials& operator=(const Dials&) = delete;

  /// In base units.
  void set(std::size_t dial, double value);
  const Device& device() const { return device_; }

 private:
  struct Dial {
    std::string key;
    double least;
    double most;
    /// Places in `device_`, each with what it holds when the dial is at 1.
    std::vector<std::pair<double*, double>> places;
  };
  Device device_;
  std::vector<Dial> dials_;
};

/// The seconds of one bound for each row of `values`, which has a column for each key.
std::vector<double> sweep_figures(const PlanSubject& subject, const Device& device, Fp32Policy policy, NamedBound bound,
                                  const std::vector<std::string>& keys, std::span<const double> values);

}  // namespace solbound
