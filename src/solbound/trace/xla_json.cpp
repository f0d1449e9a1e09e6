#include "solbound/trace/xla_json.h"

#include <charconv>

#include "solbound/support/text.h"
#include "solbound/trace/names.h"

namespace solbound {

void XlaJsonReader::describe(const ChromeEvent& event) {
  const std::string& label = event.label;
  if (event.name == "thread_name") {
    // The other lines of a device show the same time again, grouped.
    if (label.starts_with("Stream #") || label == "XLA Ops") work_lines_.insert(event.thread_key());
  } else if (event.name == "process_name") {
    if (mentions(label, "/host:cpu")) processes_[event.process] = std::nullopt;
    for (const std::string_view prefix : {"/device:GPU:", "/device:TPU:"}) {
      const std::size_t found = label.find(prefix);
      if (found == std::string::npos) continue;
      Int number = 0;
      std::from_chars(label.data() + found + prefix.size(), label.data() + label.size(), number);
      processes_[event.process] = number;
    }
  }
}

void XlaJsonReader::add_on_host(const ChromeEvent& event) {
  using enum HostEvent::Kind;
  const std::string_view name = event.name;
  if (event.step) {
    builder_.add_step(text("{} {}", name, *event.step), event.time());
  } else if (name.starts_with('$')) {
    builder_.add_host(Function, name.substr(1), event.thread_key(), event.time());
  } else if (event.correlation) {
    builder_.add_host(Runtime, name, event.thread_key(), event.time(), event.correlation);
  } else {
    builder_.add_host(event.is_hlo ? Operator : Annotation, name, event.thread_key(), event.time());
  }
}

bool XlaJsonReader::add_on_device(const ChromeEvent& event, Int device) {
  if (!work_lines_.contains(event.thread_key())) return false;
  auto kind = event.name.starts_with("Memset") ? DeviceEvent::Kind::Fill : DeviceEvent::Kind::Kernel;
  if (event.name.starts_with("Memcpy")) kind = copy_kind(event.name);
  builder_.add_device(kind, event.name, device, event.thread_key(), event.time(),
                      {event.correlation, event.bytes, event.flops, event.is_from_graph});
  return true;
}

bool XlaJsonReader::add(const ChromeEvent& event) {
  if (event.phase == "M") describe(event);
  const auto process = processes_.find(event.process);
  if (event.phase != "X" || process == processes_.end()) return false;
  if (const std::optional<Int>& device = process->second) return add_on_device(event, *device);
  add_on_host(event);
  return true;
}

}  // namespace solbound
