#pragma once

#include <string>
#include <vector>

#include "solbound/hardware/device.h"

namespace solbound {

/// A device some of whose figures can be set, cheaply enough to do it millions of times.
class DeviceParameters {
 public:
  /// A key is that of a figure that the device states, "on_chip" for its whole capacity, or "peak" for a factor on
  /// every peak. As in a device file, what is stated per core follows "cores".
  DeviceParameters(Device device, const std::vector<std::string>& keys);
  DeviceParameters(const DeviceParameters&) = delete;
  DeviceParameters& operator=(const DeviceParameters&) = delete;

  /// In base units.
  void set(std::size_t parameter, double value);
  const Device& device() const { return device_; }

 private:
  struct Parameter {
    std::string key;
    double least;
    double most;
    /// Places in `device_`, each with what it holds when the parameter is at 1.
    std::vector<std::pair<double*, double>> places;
  };
  Device device_;
  std::vector<Parameter> parameters_;
};

}  // namespace solbound
