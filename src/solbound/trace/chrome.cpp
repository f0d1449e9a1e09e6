#include "solbound/trace/chrome.h"

#include <limits>

#include "solbound/support/hash.h"

namespace solbound {

void ChromeEvent::read(JsonScanner& json) {
  for (std::string* each :
       {&phase, &category, &name, &process, &thread, &label, &kernel, &collective.name, &collective.group})
    each->clear();
  for (std::string& each : inputs) each.clear();
  start = duration = device = stream = step = correlation = std::nullopt;
  bytes = flops = 0;
  node = none;
  collective.group_size = 0;
  is_hlo = is_from_graph = false;
  json.members([&](std::string_view key) {
    if (key == "ph") {
      phase = json.scalar();
    } else if (key == "cat") {
      category = json.scalar();
    } else if (key == "name") {
      name = json.scalar();
    } else if (key == "pid") {
      process = json.scalar();
    } else if (key == "tid") {
      thread = json.scalar();
    } else if (key == "ts") {
      start = json.nanoseconds();
    } else if (key == "dur") {
      duration = json.nanoseconds();
    } else if (key == "args") {
      json.members([&](std::string_view argument) { read_argument(argument, json); });
    } else {
      json.skip();
    }
  });
}

void ChromeEvent::read_argument(std::string_view key, JsonScanner& json) {
  if (key == "Input type") {
    json.copy(inputs[0]);
  } else if (key == "Input Dims" || key == "Input dims") {
    json.copy(inputs[1]);
  } else if (key == "Input Strides") {
    json.copy(inputs[2]);
  } else if (key == "Concrete Inputs") {
    json.copy(inputs[3]);
  } else if (key == "correlation" || key == "correlation_id") {
    correlation = json.integer();
  } else if (key == "device") {
    device = json.integer();
  } else if (key == "stream") {
    stream = json.integer();
  } else if (key == "bytes" || key == "bytes_accessed") {
    bytes = json.number();
  } else if (key == "flops") {
    flops = json.number();
  } else if (key == "step_num") {
    step = json.integer();
  } else if (key == "name") {
    label = json.scalar();
  } else if (key == "Collective name") {
    collective.name = json.scalar();
  } else if (key == "Process Group Name" || key == "Process Group Ranks") {
    collective.group += json.scalar();
  } else if (key == "Group size") {
    collective.group_size = json.count();
  } else if (key == "kernel") {
    kernel = json.scalar();
  } else if (key == "graph node id") {
    // The upper half is the graph's id.
    const Int id = json.integer().value_or(0);
    node = id > 0 ? static_cast<int>(id & std::numeric_limits<int>::max()) : none;
  } else if (key == "hlo_op") {
    is_hlo = !json.scalar().empty();
  } else if (key == "graph id" || key == "cuda_graph_id") {
    is_from_graph = json.integer().value_or(0) != 0;
  } else {
    json.skip();
  }
}

Int ChromeEvent::thread_key() const { return static_cast<Int>(mix(mix(0, TextHash{}(process)), TextHash{}(thread))); }

}  // namespace solbound
