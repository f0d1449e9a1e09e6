#include "solbound/trace/json_trace.h"

#include <set>

#include "solbound/support/text.h"
#include "solbound/trace/kineto.h"
#include "solbound/trace/rocprof.h"
#include "solbound/trace/xla_json.h"

namespace solbound {
namespace {

constexpr std::string_view json_traces = "the JSON of torch.profiler, jax.profiler or rocprofv3";

class JsonTraceFile {
 public:
  explicit JsonTraceFile(ChunkSource source) : json_(std::move(source)) {}

  Trace read() {
    std::string damage;
    try {
      json_.peek() == '[' ? read_events() : json_.members([&](std::string_view key) { read_member(key); });
      is_whole_ = true;
      json_.peek();
      builder_.warn("More text follows the trace. It was not read.");
    } catch (const BrokenJson& broken) {
      if (!is_whole_) damage = describe(broken);
    }
    if (!damage.empty()) builder_.warn(text("The file {}. Only the whole events before that were read.", damage));
    rocprof_.finish();
    // What a damaged file lacks may have come later.
    if (is_whole_) kineto_.finish();
    if (xla_.is_recognised()) builder_.set_format("xla-json");
    Trace trace = builder_.finish();
    if (trace.host.empty() && trace.device.empty()) refuse(trace, damage);
    return trace;
  }

 private:
  static std::string describe(const BrokenJson& broken) {
    return broken.cause.empty() ? text("is cut off after {} bytes", broken.byte)
                                : text("is damaged at byte {}, where {}", broken.byte, broken.cause);
  }

  void read_member(std::string_view key) {
    if (key == "schema" || key == "bounds" || key == "gap" || key == "nodes") keys_.emplace(key);
    if (key == "traceEvents") {
      is_trace_ = true;
      read_events();
    } else if (key == "deviceProperties") {
      kineto_.read_devices(json_);
    } else if (key == "distributedInfo") {
      kineto_.read_rank(json_);
    } else if (key == "rocprofiler-sdk-tool") {
      is_trace_ = true;
      builder_.set_format("rocprofv3");
      json_.elements([&] {
        rocprof_.read(json_);
        rocprof_.finish();
      });
    } else {
      json_.skip();
    }
  }

  void read_events() {
    ChromeEvent event;
    json_.elements([&] {
      event.read(json_);
      is_trace_ = is_trace_ || !event.phase.empty();
      if (!kineto_.add(event) && !xla_.add(event)) builder_.count_other();
    });
  }

  [[noreturn]] void refuse(const Trace& trace, const std::string& damage) const {
    if (!damage.empty()) fail("the file {}, before any operator or kernel; record or copy it again", damage);
    const auto has = [&](const char* key) { return keys_.contains(key); };
    if (has("schema") && (has("bounds") || has("gap"))) {
      fail("this is a report of solbound's, not a trace; `solbound diff` compares two reports");
    }
    if (has("nodes") && has("schema")) fail("this is an execution trace, which has no times; give {}", json_traces);
    if (!is_trace_) fail("this JSON is not a trace, as it has no events; give {}", json_traces);
    if (trace.events == 0) fail("the trace has no events; check that the profiler was active while the model ran");
    fail(
        "none of the trace's {} events is an operator or a kernel with a valid time; give {}, recorded while the "
        "model ran",
        trace.events, json_traces);
  }

  JsonScanner json_;
  TraceBuilder builder_{"kineto"};
  KinetoReader kineto_{builder_};
  XlaJsonReader xla_{builder_};
  RocprofReader rocprof_{builder_};
  /// Those that tell what a foreign file is.
  std::set<std::string> keys_;
  bool is_trace_ = false;
  bool is_whole_ = false;
};

}  // namespace

Trace read_json_trace(ChunkSource source) { return JsonTraceFile(std::move(source)).read(); }

}  // namespace solbound
