#pragma once

#include "solbound/trace/chrome.h"

namespace solbound {

/// Reads what PyTorch's profiler writes.
class KinetoReader {
 public:
  explicit KinetoReader(TraceBuilder& builder) : builder_(builder) {}

  /// False if the event is no work that this reader knows.
  bool add(const ChromeEvent& event);
  /// The value of "deviceProperties".
  void read_devices(JsonScanner& json);
  /// Warns of what the recording lacks.
  void finish();

 private:
  int arguments_of(const ChromeEvent& event);

  TraceBuilder& builder_;
  TextIds argument_ids_;
  std::string key_;
  bool has_operators_ = false;
  bool has_launches_ = false;
  bool has_kernels_ = false;
  bool has_counters_ = false;
};

}  // namespace solbound
