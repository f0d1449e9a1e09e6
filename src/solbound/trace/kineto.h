#pragma once

#include "solbound/trace/chrome.h"

namespace solbound {

inline constexpr std::string_view no_operators_warning =
    "The file holds no operators, so no kernel has a bound. Record with ProfilerActivity.CPU too.";

/// Reads what PyTorch's profiler writes.
class KinetoReader {
 public:
  explicit KinetoReader(TraceBuilder& builder) : builder_(builder) {}

  /// False if the event is no work that this reader knows.
  bool add(const ChromeEvent& event);
  /// The value of "deviceProperties".
  void read_devices(JsonScanner& json);
  /// The value of "distributedInfo".
  void read_rank(JsonScanner& json);
  /// Warns of what the recording lacks. Throws an InputError if it ran on an accelerator whose events are not read.
  void finish();

 private:
  int arguments_of(const ChromeEvent& event);

  TraceBuilder& builder_;
  TextIds argument_ids_;
  std::string key_;
  /// The category of events that show an accelerator which is not known.
  std::string other_accelerator_;
  bool has_operators_ = false;
  bool has_launches_ = false;
  bool has_kernels_ = false;
  bool has_counters_ = false;
};

}  // namespace solbound
