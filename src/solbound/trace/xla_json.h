#pragma once

#include <map>
#include <set>

#include "solbound/trace/chrome.h"

namespace solbound {

/// Reads the trace.json that XLA writes beside an xplane file. Its events have no category: the names of their
/// processes and threads, which come first, say what they are.
class XlaJsonReader {
 public:
  explicit XlaJsonReader(TraceBuilder& builder) : builder_(builder) {}

  /// False if the event is no work that this reader knows.
  bool add(const ChromeEvent& event);
  bool is_recognised() const { return !processes_.empty(); }

 private:
  void describe(const ChromeEvent& event);
  void add_on_host(const ChromeEvent& event);
  bool add_on_device(const ChromeEvent& event, Int device);

  TraceBuilder& builder_;
  /// With its device's number, if it is one.
  std::map<std::string, std::optional<Int>> processes_;
  std::set<Int> work_lines_;
};

}  // namespace solbound
