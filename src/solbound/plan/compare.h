#pragma once

#include <optional>
#include <string>
#include <vector>

#include "solbound/plan/subject.h"

namespace solbound {

/// What it takes to fit a memory that holds the least resident bytes, but not the tensors as they are declared.
inline constexpr std::string_view tight_fit_phrase = "weights dropped or merged, or results written over inputs";

/// How a subject fares on one device.
struct DeviceResult {
  Bounds bounds;
  /// The bound that the figures below are of.
  Bound chosen;
  /// The least resident bytes over the device's memory, if it states that.
  std::optional<double> memory_share;
  /// Whether it fits only with `tight_fit_phrase`.
  bool is_tight_fit = false;
  /// Runs, answers or tokens a second. Nothing if the subject does not fit, or takes no time.
  std::optional<double> per_second;
  /// The same over the rated power.
  std::optional<double> per_second_per_watt;
  /// The keys of the weakly sourced figures that any of this rests on.
  std::vector<std::string> weak;
  /// Those of the device's peaks.
  std::vector<Assumption> assumptions;

  std::optional<bool> fits() const { return memory_share ? std::optional(*memory_share <= 1) : std::nullopt; }
};

DeviceResult find_device_result(const PlanSubject& subject, const Device& device, Fp32Policy policy, NamedBound bound,
                                FloorOptions options = {});

struct PriceList {
  bool is_hourly = false;
  /// By device.
  std::vector<std::optional<double>> prices;
};

struct ComparedDevice {
  const Device* device;
  DeviceResult result;
  std::optional<double> price;
  /// With an hourly price, what a dollar's worth of time gives; else the throughput for each dollar of the purchase.
  std::optional<double> per_dollar;
};

/// The fastest first, and after them those whose memory is too small.
std::vector<ComparedDevice> compare_devices(const PlanSubject& subject, const std::vector<Device>& devices,
                                            Fp32Policy policy, NamedBound bound, const PriceList& prices);

}  // namespace solbound
