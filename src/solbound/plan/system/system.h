#pragma once

#include <map>
#include <string>
#include <vector>

#include "solbound/parallel/layout.h"
#include "solbound/plan/system/result.h"

namespace solbound {

/// A system file, and what it names: give it each processor's device first, then each model and the samples.
class SystemBuilder {
 public:
  SystemBuilder(std::string_view json_text, const std::vector<std::string>& settings);

  void set_device(const std::string& processor, const Device& device);
  /// A run of a language model is the whole request. `sharing` is for the processors that have several devices.
  void set_model(const std::string& stage, const Workload& workload, const LayoutOptions& sharing = {});
  /// `notes` say how they were read.
  void set_samples(const std::string& name, bool is_chain, const std::vector<double>& seconds,
                   const std::vector<std::string>& notes);

  SystemResult evaluate(const std::string& source) const;

 private:
  SystemSpec spec_;
  Caveats caveats_;
  std::vector<std::string> notes_;
  /// By stage.
  std::map<std::string, WorkloadSummary> models_;
};

}  // namespace solbound
