#include "solbound/trace/alignment.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "solbound/support/text.h"
#include "solbound/trace/names.h"

namespace solbound {
namespace {

using LaunchKind = CapturedGraph::Launch::Kind;

/// The drivers run a graph's copies and fills as kernels of their own.
LaunchKind kind_in_graph(const DeviceEvent& event, std::string_view name) {
  using enum DeviceEvent::Kind;
  if (event.kind == Fill || name.starts_with("memset") || name.starts_with("__amd_rocclr_fill"))
    return LaunchKind::Fill;
  const bool is_copy = name.starts_with("memcpy") || name.starts_with("__amd_rocclr_copy");
  return is_copy || (event.kind != Kernel && event.kind != Collective) ? LaunchKind::Copy : LaunchKind::Kernel;
}

bool is_library_product(std::string_view op) {
  return op == "aten::mm" || op == "aten::addmm" || op == "aten::bmm" || op == "aten::_scaled_mm";
}

/// What the names alone rule out.
bool may_launch(std::string_view op, std::string_view kernel) {
  if (is_inductor_kernel(op) || is_inductor_kernel(kernel)) return kernel.starts_with(op);
  const bool is_pytorchs = kernel.find("at::native::") != std::string_view::npos;
  return is_pytorchs ? op.starts_with("aten::") && !is_library_product(op) : true;
}

class Aligner {
 public:
  Aligner(const Trace& trace, const std::vector<int>& replay, const CapturedGraph& graph)
      : trace_(trace), replay_(replay), graph_(graph), found_{std::vector<int>(replay.size(), none)} {}

  Alignment run() {
    for (const LaunchKind kind : {LaunchKind::Kernel, LaunchKind::Copy, LaunchKind::Fill}) {
      const bool has_nodes = select(kind);
      const bool is_forked = std::ranges::any_of(launches_, [&](int k) { return graph_.launches[k].is_forked; });
      const bool is_ordered = has_nodes || !is_forked;
      if (kind != LaunchKind::Kernel) {
        if (events_.size() == launches_.size() && is_ordered) pair_in_order();
      } else if (events_.size() != launches_.size()) {
        found_.has_as_many_kernels = false;
        found_.doubt = text("it ran {} kernels, and the capture launched {}", events_.size(), launches_.size());
      } else if (std::ranges::none_of(launches_, [&](int k) { return graph_.launches[k].kernel == none; })) {
        pair_by_name(is_ordered);
      } else if (!is_ordered || (!has_nodes && has_several_streams())) {
        found_.doubt = "it has several streams, and the files give neither kernels' names nor node ids";
      } else {
        pair_in_order();
        check_operators();
      }
      if (!found_.doubt.empty()) break;
    }
    return std::move(found_);
  }

 private:
  const DeviceEvent& event(int position) const { return trace_.device[replay_[position]]; }
  std::string_view name(NameId id) const { return std::string_view(trace_.names[id]).substr(0, 60); }

  /// Takes the events and the launches of one kind. True if node ids have put the events in the order of the capture.
  bool select(LaunchKind kind) {
    events_.clear();
    launches_.clear();
    for (int k = 0; k < length(replay_); ++k) {
      if (kind_in_graph(event(k), trace_.names[event(k).name]) == kind) events_.push_back(k);
    }
    for (int k = 0; k < length(graph_.launches); ++k) {
      if (graph_.launches[k].kind == kind) launches_.push_back(k);
    }
    std::set<int> nodes;
    for (const int k : events_) nodes.insert(event(k).node);
    if (nodes.size() < events_.size() || nodes.contains(none)) return false;
    std::ranges::sort(events_, {}, [&](int k) { return event(k).node; });
    return true;
  }

  bool has_several_streams() const {
    return std::ranges::any_of(events_, [&](int k) { return event(k).stream != event(events_[0]).stream; });
  }

  void pair_in_order() {
    for (int k = 0; k < length(events_); ++k) found_.launches[events_[k]] = launches_[k];
  }

  std::pair<NameId, int> operator_of(int launch) const {
    const int around = graph_.launches[launch].event;
    return around == none ? std::pair(none, none)
                          : std::pair(graph_.events[around].name, graph_.events[around].arguments);
  }

  void pair_by_name(bool is_ordered) {
    std::map<NameId, std::vector<int>> waiting;
    for (auto k = launches_.rbegin(); k != launches_.rend(); ++k) waiting[graph_.launches[*k].kernel].push_back(*k);
    for (int k = 0; k < length(events_); ++k) {
      const NameId kernel = event(events_[k]).name;
      const CapturedGraph::Launch& in_place = graph_.launches[launches_[k]];
      std::vector<int>& same = waiting[kernel];
      if (same.empty() || (in_place.kernel != kernel && (is_ordered || !in_place.is_forked))) {
        found_.doubt =
            text("its kernel {} is '{}', and the capture's is '{}'", k + 1, name(kernel), name(in_place.kernel));
        return;
      }
      found_.launches[events_[k]] = same.back();
      same.pop_back();
    }
    if (!is_ordered) drop_ambiguous();
  }

  /// One kernel may serve other shapes on two streams, and then nothing says which is which.
  void drop_ambiguous() {
    std::map<NameId, std::set<int>> streams;
    std::map<NameId, std::set<std::pair<NameId, int>>> operators;
    const auto is_forked = [&](int k) { return graph_.launches[found_.launches[k]].is_forked; };
    for (const int k : events_) {
      if (!is_forked(k)) continue;
      streams[event(k).name].insert(event(k).stream);
      operators[event(k).name].insert(operator_of(found_.launches[k]));
    }
    for (const int k : events_) {
      if (is_forked(k) && streams[event(k).name].size() > 1 && operators[event(k).name].size() > 1)
        found_.launches[k] = none;
    }
  }

  /// Without names: each kernel must suit its operator, and equal calls of a product must have run equal kernels.
  void check_operators() {
    std::map<std::tuple<std::pair<NameId, int>, int>, NameId> usual;
    std::map<int, int> launched;
    for (int k = 0; k < length(events_) && found_.doubt.empty(); ++k) {
      const auto call = operator_of(launches_[k]);
      if (call.first == none) continue;
      const std::string_view op = trace_.names[call.first];
      const NameId kernel = event(events_[k]).name;
      const int position = launched[graph_.launches[launches_[k]].event]++;
      const NameId first = usual.try_emplace({call, position}, kernel).first->second;
      const bool is_odd = is_library_product(op) && call.second != none && first != kernel;
      if (is_odd || !may_launch(op, trace_.names[kernel]))
        found_.doubt = text("its kernel {} is '{}', which does not suit the capture's {}", k + 1, name(kernel), op);
    }
  }

  const Trace& trace_;
  const std::vector<int>& replay_;
  const CapturedGraph& graph_;
  Alignment found_;
  /// Of the kind that is being paired: positions in the replay, and in the graph's launches.
  std::vector<int> events_;
  std::vector<int> launches_;
};

}  // namespace

Alignment align(const Trace& trace, const std::vector<int>& replay, const CapturedGraph& graph) {
  return Aligner(trace, replay, graph).run();
}

}  // namespace solbound
