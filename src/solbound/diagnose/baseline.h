#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "solbound/support/fields.h"

namespace solbound {

/// What a comparison needs of a report. Times are in seconds.
struct SavedResult {
  std::string source;
  std::string device;
  std::string fp32;
  /// Only of a model, as a trace alone gives another kind of bound.
  std::optional<double> macs;
  std::optional<double> measured;
  std::optional<double> bound;
  std::optional<double> efficiency;
  /// Some time in it is below its hard floor.
  bool has_violation = false;
  std::map<std::string, double> causes;
  std::map<std::string, double> kernels;
  /// The kernels' times are from a trace, and not their unfused bounds.
  bool has_timed_kernels = false;
};

struct Change {
  std::string name;
  std::optional<double> before;
  std::optional<double> after;

  std::optional<double> absolute() const;
  /// As a share of `before`.
  std::optional<double> relative() const;
};

struct Difference {
  SavedResult before;
  SavedResult after;
  Change measured;
  Change bound;
  Change efficiency;
  /// The largest change first.
  std::vector<Change> causes;
  std::vector<Change> kernels;
  std::vector<std::string> warnings;
};

Difference compare_results(const SavedResult& before, const SavedResult& after);
void describe(Fields& field, const Difference& difference);

struct Verdict {
  bool passed;
  std::string sentence;
};

/// These throw an InputError if the results lack what is to be checked. An impossible time never passes.
Verdict check_efficiency(const SavedResult& result, double least);
/// Of the measured time, or between two plain reports, of the bound.
Verdict check_regression(const SavedResult& before, const SavedResult& after, double most);

}  // namespace solbound
