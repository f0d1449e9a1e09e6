#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "solbound/support/fields.h"

namespace solbound {

/// One reading of one device. What the log does not record is absent.
struct PowerSample {
  double watts = 0;
  std::optional<double> seconds;
  /// From 0 to 1.
  std::optional<double> utilisation;
  std::optional<double> hertz;
  std::optional<double> celsius;
  /// NVML's mask of the reasons why clocks are held down.
  std::optional<std::uint64_t> reasons;
};

/// The whole draw of one device. No series is part of another, so they add up.
struct PowerSeries {
  std::string name;
  std::vector<PowerSample> samples;
};

struct PowerLog {
  std::string source;
  std::string format;
  /// The rails or the column that the watts come from.
  std::string measures;
  std::vector<PowerSeries> devices;
  /// Sentences on what was guessed or skipped.
  std::vector<std::string> notes;
};

/// Over some samples, each weighted by the time that it stands for.
struct PowerLevel {
  int samples = 0;
  /// Absent if the log has no times.
  std::optional<double> seconds;
  double mean_watts = 0;
  double least_watts = 0;
  double peak_watts = 0;
};

struct Throttling {
  /// Absent if the log has neither clocks nor reasons under load.
  std::optional<bool> is_throttled;
  std::optional<double> highest_hertz;
  std::optional<double> least_hertz;
  std::optional<double> peak_celsius;
  /// The share of the samples under load whose clock had fallen.
  double slowed_share = 0;
  /// The share of the run's samples with each reason that the driver gave.
  std::vector<std::pair<std::string, double>> reasons;
  std::string evidence;
};

struct DevicePower {
  std::string name;
  PowerLevel whole;
  PowerLevel run;
  std::optional<PowerLevel> idle;
  /// How the run was told from idle, as a sentence.
  std::string rule;
  Throttling throttling;
  /// False for a GPU that sat unused while another one worked.
  bool is_counted = true;
};

struct PowerUse {
  /// As in the log.
  std::string source;
  std::string format;
  std::string measures;
  std::vector<DevicePower> devices;
  /// Sums over the devices that are counted.
  double run_watts = 0;
  std::optional<double> idle_watts;
  std::optional<double> joules_per_inference;
  std::optional<double> joules_above_idle;
  /// The same as FLOP/s per watt.
  std::optional<double> flops_per_joule;
  std::vector<std::string> notes;
};

/// `time` and `macs` are those of one inference of a run that repeats it while the log is taken, or zero.
PowerUse power_use(const PowerLog& log, Seconds time = {}, double macs = 0);
void describe(Fields& field, const PowerUse& use);

struct PowerResult {
  PowerUse use;
};
void describe(Fields& field, const PowerResult& result);

}  // namespace solbound
