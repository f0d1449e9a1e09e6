#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "solbound/trace/names.h"
#include "solbound/trace/trace.h"

namespace solbound {

/// In nanoseconds. A clock that counts from 1970 does not fit a double, so `start` is whole.
struct RecordedTime {
  Int start = 0;
  double duration = 0;
  /// Added to `start`, for clocks that are finer than a nanosecond.
  double offset = 0;
};

/// Shared by a runtime call and the device work that it started.
using Correlation = std::optional<Int>;

struct DeviceDetails {
  Correlation correlation;
  double bytes = 0;
  double flops = 0;
  bool is_from_graph = false;
  int node = none;
  /// From `TraceBuilder::add_call`.
  int call = none;
};

/// Looks a string up by its view, without a copy.
struct TextHash {
  using is_transparent = void;
  std::size_t operator()(std::string_view key) const noexcept { return std::hash<std::string_view>{}(key); }
};
using TextIds = std::unordered_map<std::string, int, TextHash, std::equal_to<>>;

/// Takes the events of any profiler, in any order, and makes one timeline of them. Threads, devices and streams go by
/// the file's own numbers. An event with an impossible time is left out, with a warning. Past one of the limits in
/// docs/limits.md it throws an InputError.
class TraceBuilder {
 public:
  explicit TraceBuilder(std::string format);

  /// For `add_host`. The caller states equal lists once.
  int add_arguments(std::vector<RecordedArgument> arguments);
  /// Takes the place of `add_arguments`.
  int add_stated(StatedOperator stated);
  /// `kernel` is the name of what a launch starts.
  void add_host(HostEvent::Kind kind, std::string_view name, Int thread, RecordedTime time,
                Correlation correlation = {}, int arguments = none, std::string_view kernel = {});
  /// One call of an operator that the host's events do not show. All kernels that name it are charged to it.
  int add_call(std::string_view name, int arguments, std::string_view module = {});
  /// A kernel with a collective's name becomes one.
  void add_device(DeviceEvent::Kind kind, std::string_view name, Int device, Int stream, RecordedTime time,
                  const DeviceDetails& details = {});
  /// A step that the file itself marks. With any of these, none are looked for.
  void add_step(std::string_view name, RecordedTime time);
  void describe_device(Int device, TracedDevice description);
  void describe_collective(int arguments, RecordedCollective collective) {
    trace_.collectives[arguments] = std::move(collective);
  }
  void set_rank(std::optional<Int> rank, Int world_size) {
    trace_.rank = rank;
    trace_.world_size = world_size;
  }
  void set_format(std::string format) { trace_.format = std::move(format); }
  /// Counts events that are not added, such as counters and metadata.
  void count_other(Int events = 1);
  void warn(std::string sentence);

  /// Orders, nests and links the events and finds the steps. The builder is empty afterwards.
  Trace finish();

 private:
  NameId intern(std::string_view name);
  std::optional<TimeSpan> place(RecordedTime time);
  void start_at_zero();
  void nest();
  void drop_idle_frames();
  void link();
  void add_calls();
  TracedDevice description_of(Int device) const;

  struct Call {
    NameId name;
    int arguments;
    NameId module;
  };

  Trace trace_;
  std::vector<Call> calls_;
  TextIds name_ids_;
  std::map<Int, int> threads_, devices_, streams_;
  std::map<Int, TracedDevice> descriptions_;
  std::vector<Correlation> host_correlations_, device_correlations_;
  std::optional<Int> origin_;
  Int left_out_ = 0;
};

}  // namespace solbound
