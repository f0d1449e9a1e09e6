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

 private:
  int arguments_of(const ChromeEvent& event);

  TraceBuilder& builder_;
  TextIds argument_ids_;
  std::string key_;
};

}  // namespace solbound
