#pragma once

#include <string>
#include <vector>

#include "solbound/plan/system/spec.h"

namespace solbound {

/// A system file, and what it names: give it each processor's device first, then each model and the samples.
class SystemReport {
 public:
  SystemReport(std::string_view json_text, const std::vector<std::string>& settings);

  void set_device(const std::string& processor, const Device& device);
  /// `Subject` is a Workload or a Generation, of which a run is the whole request.
  template <class Subject>
  void set_model(const std::string& stage, const Subject& subject);
  void set_samples(const std::string& name, bool is_chain, const std::vector<double>& seconds);

  /// docs/systems.md names the fields.
  std::string json(const std::string& source) const;

 private:
  void assume(const Assumption& assumption);

  SystemSpec spec_;
  std::vector<Assumption> assumptions_;
  std::vector<std::string> warnings_;
};

}  // namespace solbound
