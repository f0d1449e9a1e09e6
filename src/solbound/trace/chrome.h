#pragma once

#include <array>
#include <string>

#include "solbound/trace/builder.h"
#include "solbound/trace/scanner.h"

namespace solbound {

/// The fields of one event of Chrome's trace format that some reader uses.
struct ChromeEvent {
  std::string phase, category, name, process, thread;
  /// What a metadata event calls its process or thread.
  std::string label;
  /// What a launch starts, on ROCm.
  std::string kernel;
  RecordedCollective collective;
  std::optional<Int> start, duration, device, stream, step;
  Correlation correlation;
  double bytes = 0;
  double flops = 0;
  int node = none;
  bool is_hlo = false;
  bool is_from_graph = false;
  /// As JSON: types, shapes, strides and values.
  std::array<std::string, 4> inputs;

  /// Takes the next event. The strings keep their memory from one to the next.
  void read(JsonScanner& json);
  /// One that the builder leaves out, if a part is missing.
  RecordedTime time() const { return {start.value_or(0), start && duration ? static_cast<double>(*duration) : -1}; }
  Int thread_key() const;

 private:
  void read_argument(std::string_view key, JsonScanner& json);
};

}  // namespace solbound
