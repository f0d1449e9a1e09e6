#include "solbound/trace/json_trace.h"

#include "solbound/support/text.h"
#include "solbound/trace/kineto.h"

namespace solbound {

Trace read_json_trace(ChunkSource source) {
  JsonScanner json(std::move(source));
  TraceBuilder builder("kineto");
  KinetoReader kineto(builder);
  ChromeEvent event;
  const auto read_events = [&] {
    json.elements([&] {
      event.read(json);
      if (!kineto.add(event)) builder.count_other();
    });
  };
  try {
    if (json.peek() == '[') {
      read_events();
    } else {
      json.members([&](std::string_view key) {
        if (key == "traceEvents") return read_events();
        if (key == "deviceProperties") return kineto.read_devices(json);
        json.skip();
      });
    }
  } catch (const BrokenJson& broken) {
    builder.warn(text("The file is cut off or damaged at byte {}. The events before that were read.", broken.byte));
  }
  Trace trace = builder.finish();
  if (trace.host.empty() && trace.device.empty()) fail("it holds no operators or kernels");
  return trace;
}

}  // namespace solbound
