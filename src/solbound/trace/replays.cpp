#include "solbound/trace/replays.h"

#include <algorithm>
#include <cstdlib>
#include <map>

#include "solbound/support/hash.h"
#include "solbound/support/interrupt.h"
#include "solbound/support/text.h"
#include "solbound/trace/alignment.h"
#include "solbound/trace/serving.h"

namespace solbound {
namespace {

/// One launch of a graph.
struct Replay {
  int launch = none;
  /// Positions in `Trace::device`.
  std::vector<int> events;
  /// Of the serving step around it, or zero.
  Int tokens = 0;
  /// Among the replays of its step. Outside any step, among all such.
  int position = 0;
  int siblings = 0;
};

std::vector<Replay> find_replays(const Trace& trace) {
  std::map<int, Replay> by_launch;
  for (int k = 0; k < length(trace.device); ++k) {
    const DeviceEvent& event = trace.device[k];
    if (event.is_from_graph && event.launch != none && event.origin == none)
      by_launch[event.launch].events.push_back(k);
  }
  std::map<int, std::vector<Replay*>> by_step;
  for (auto& [launch, replay] : by_launch) {
    replay.launch = launch;
    int step = none;
    for (int k = launch; k != none; k = trace.host[k].parent) {
      if (const auto found = parse_serving_step(trace.names[trace.host[k].name])) {
        step = k;
        replay.tokens = found->tokens();
      }
    }
    replay.position = length(by_step[step]);
    by_step[step].push_back(&replay);
  }
  for (const auto& [step, replays] : by_step) {
    for (Replay* each : replays) each->siblings = length(replays);
  }
  std::vector<Replay> all;
  all.reserve(by_launch.size());
  for (auto& [launch, replay] : by_launch) all.push_back(std::move(replay));
  return all;
}

/// The same for graphs that run the same operators on the same shapes.
std::size_t work_hash(const Trace& trace, const CapturedGraph& graph) {
  std::size_t hash = 0;
  for (const HostEvent& event : graph.events) {
    if (event.kind != HostEvent::Kind::Operator) continue;
    hash = mix(hash, event.name);
    if (event.arguments == none) continue;
    for (const RecordedArgument& argument : trace.argument_lists[event.arguments]) {
      hash = mix(hash, std::hash<std::string>{}(argument.type));
      for (const Shape& shape : argument.shapes) {
        for (const Int extent : shape) hash = mix(hash, extent);
      }
    }
  }
  return hash;
}

class GraphChooser {
 public:
  struct Choice {
    const CapturedGraph* graph = nullptr;
    Alignment alignment;
  };

  GraphChooser(const Trace& trace, const std::vector<CapturedGraph>& graphs) : trace_(trace) {
    for (const CapturedGraph& graph : graphs) {
      by_size_[graph.size].push_back(&graph);
      hashes_[&graph] = work_hash(trace, graph);
    }
  }

  /// Without a graph, the alignment says why.
  Choice choose(const Replay& replay) const {
    // An engine pads a batch to the next size that it has captured.
    std::vector<Choice> fitting;
    Choice nearest{.alignment = {.doubt = text("its step has {} tokens, and the graphs are for fewer", replay.tokens)}};
    for (const auto& [size, graphs] : by_size_) {
      if (size > 0 && size < replay.tokens) continue;
      if (replay.tokens > 0 && !fitting.empty()) break;
      fitting = join(std::move(fitting), fitting_among(graphs, replay, nearest));
    }
    if (fitting.empty()) return {.alignment = std::move(nearest.alignment)};
    const auto is_like_first = [&](const Choice& each) {
      return hashes_.at(each.graph) == hashes_.at(fitting[0].graph);
    };
    if (!std::ranges::all_of(fitting, is_like_first))
      return {.alignment = {.doubt = "it fits graphs of different shapes, and no annotation tells them apart"}};
    const CapturedGraph& graph = *fitting[0].graph;
    const bool has_names = std::ranges::any_of(graph.launches, [](const auto& each) { return each.kernel != none; });
    if (!has_names && replay.tokens > 0 && graph.size >= 2 * replay.tokens + 8)
      return {.alignment = {
                  .doubt = text("its step has {} tokens, and the nearest graph is for {}", replay.tokens, graph.size)}};
    return std::move(fitting[0]);
  }

 private:
  std::vector<Choice> fitting_among(const std::vector<const CapturedGraph*>& graphs, const Replay& replay,
                                    Choice& nearest) const {
    const auto distance = [&](const CapturedGraph* graph) {
      return std::abs(length(graph->launches) - length(replay.events));
    };
    // The pieces of a step are replayed in the order of their capture.
    if (replay.siblings % length(graphs) == 0) {
      const CapturedGraph* graph = graphs[replay.position % length(graphs)];
      Choice paired{graph, align(trace_, replay.events, *graph)};
      if (paired.alignment.doubt.empty() && (replay.tokens > 0 || replay.siblings == length(graphs))) return {paired};
    }
    std::vector<Choice> fitting;
    for (const CapturedGraph* graph : graphs) {
      Choice each{graph, align(trace_, replay.events, *graph)};
      if (each.alignment.doubt.empty()) {
        fitting.push_back(std::move(each));
      } else if (nearest.graph == nullptr || distance(graph) < distance(nearest.graph)) {
        nearest = std::move(each);
      }
    }
    return fitting;
  }

  const Trace& trace_;
  std::map<Int, std::vector<const CapturedGraph*>> by_size_;
  std::map<const CapturedGraph*, std::size_t> hashes_;
};

void graft(Trace& trace, const Replay& replay, const CapturedGraph& graph, const Alignment& alignment) {
  const int first = length(trace.host);
  for (HostEvent event : graph.events) {
    event.parent = event.parent == none ? replay.launch : first + event.parent;
    trace.add_untimed(event);
  }
  // A call that has lost a kernel to a doubt would look faster than it is.
  std::vector<int> missing(graph.events.size());
  const auto count = [&](const CapturedGraph::Launch& launch, int change) {
    if (launch.event != none && launch.kind == CapturedGraph::Launch::Kind::Kernel) missing[launch.event] += change;
  };
  for (const CapturedGraph::Launch& launch : graph.launches) count(launch, 1);
  for (const int launch : alignment.launches) {
    if (launch != none) count(graph.launches[launch], -1);
  }
  for (int k = 0; k < length(replay.events); ++k) {
    const int event = alignment.launches[k] == none ? none : graph.launches[alignment.launches[k]].event;
    if (event != none && missing[event] == 0) trace.device[replay.events[k]].origin = first + event;
  }
}

}  // namespace

ReplayTier::ReplayTier(Trace& trace) : trace_(trace), graphs_(captured_graphs(trace, trace)) {}

int ReplayTier::add_capture(const Trace& recording) {
  if (!recording.devices.empty() && !trace_.devices.empty()) {
    const TracedDevice& theirs = recording.devices[0];
    const TracedDevice& own = trace_.devices[0];
    if (theirs.cores > 0 && own.cores > 0 && theirs.cores != own.cores)
      fail("it was recorded on a device of {} cores, and the trace on one of {}", theirs.cores, own.cores);
  }
  std::vector<CapturedGraph> graphs = captured_graphs(recording, trace_);
  const int count = length(graphs);
  graphs_ = join(std::move(graphs_), std::move(graphs));
  has_added_ = true;
  return count;
}

void ReplayTier::tie() {
  if (graphs_.empty()) return;
  const std::vector<Replay> replays = find_replays(trace_);
  if (replays.empty() && has_added_)
    trace_.warnings.emplace_back("The trace replays no graph, so --capture is not used.");
  const GraphChooser chooser(trace_, graphs_);
  int doubtful = 0;
  std::string doubt;
  for (const Replay& replay : replays) {
    check_interrupt();
    const auto [graph, alignment] = chooser.choose(replay);
    if (graph != nullptr) {
      graft(trace_, replay, *graph, alignment);
    } else if (doubtful++ == 0) {
      doubt = alignment.doubt;
    }
  }
  if (doubtful == 0) return;
  if (doubtful == length(replays) && has_added_)
    fail("the capture is not of the graphs that the trace replays. Of the first replay: {}", doubt);
  trace_.warnings.push_back(text("{} of the {} replays fit no captured graph, and have no bound. Of the first: {}.",
                                 doubtful, replays.size(), doubt));
}

}  // namespace solbound
