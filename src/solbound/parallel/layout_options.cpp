// Reads a layout from the options of a command.
#include <algorithm>
#include <numeric>

#include "solbound/parallel/layout.h"
#include "solbound/support/numbers.h"
#include "solbound/support/text.h"
#include "solbound/support/units.h"

namespace solbound {
namespace {

struct Assignment {
  std::string_view name;
  std::optional<std::string_view> value;
};

/// Of "a=1, b".
std::vector<Assignment> assignments_in(std::string_view list) {
  std::vector<Assignment> found;
  for (std::size_t start = 0; start < list.size();) {
    const std::string_view item = list.substr(start, list.find(',', start) - start);
    const std::size_t sign = item.find('=');
    found.push_back({trimmed(item.substr(0, sign), " ")});
    if (sign != std::string_view::npos) found.back().value = trimmed(item.substr(sign + 1), " ");
    start += item.size() + 1;
  }
  return found;
}

std::size_t position_among(std::string_view word, Words words, std::string_view what) {
  const std::vector<std::string> names(words.begin(), words.end());
  const auto found = std::ranges::find(names, word);
  if (found == names.end()) fail("'{}' is none of the {} {}{}", word, what, joined(names), suggestion(word, names));
  return static_cast<std::size_t>(found - names.begin());
}

Scheme scheme_named(std::string_view word) {
  return word == "zero3" ? Scheme::Fsdp : static_cast<Scheme>(position_among(word, scheme_names(), "schemes"));
}

/// Experts whose ways do not multiply with the others' into the devices lie on the same devices as attention does.
void fold_experts(ParallelLayout& layout, Int devices) {
  const Int experts = layout[Scheme::Expert];
  const Int others = layout.devices() / experts;
  if (devices % others != 0 || (devices / layout[Scheme::Pipeline]) % experts != 0) return;
  const Int own = std::gcd(devices / others, experts);
  layout.folded = experts / own;
  layout[Scheme::Data] *= devices / others / own;
}

void read_ways(ParallelLayout& layout, std::optional<Int> devices, std::string_view split) {
  std::vector<Scheme> named;
  std::vector<Scheme> open;
  for (const auto& [name, value] : assignments_in(split)) {
    const Scheme scheme = scheme_named(name);
    if (std::ranges::count(named, scheme) > 0) fail("--parallel names {} twice", name);
    named.push_back(scheme);
    if (!value) {
      const bool is_beside_experts = open.size() == 1 && (scheme == Scheme::Expert || open[0] == Scheme::Expert);
      if (!devices || !(open.empty() || is_beside_experts))
        fail("say how many ways {} splits the job: give --devices N, or {}=N", name, name);
      open.insert(scheme == Scheme::Expert ? open.end() : open.begin(), scheme);
      continue;
    }
    Int& ways = layout[scheme];
    ways = whole_text_as<Int>(*value).value_or(0);
    if (ways < 1 || ways > most_devices_in_layout ||
        layout.devices() > most_devices_in_layout * (devices ? layout[Scheme::Expert] : 1))
      fail("{}={} is not a whole number from 1, or makes more than {} devices", name, *value, most_devices_in_layout);
  }
  if (!devices) return;
  if (split.empty() && *devices > 1) {
    const std::vector<std::string> others(scheme_names().begin(), scheme_names().end() - 1);
    fail("say how the {} devices share the job: --parallel {} or {}", *devices, joined(others), scheme_names().back());
  }
  if (!open.empty() && *devices % layout.devices() == 0) layout[open[0]] = *devices / layout.devices();
  if (open.size() > 1) layout[Scheme::Expert] = std::max<Int>(*devices / layout[Scheme::Pipeline], 1);
  if (layout.devices() > *devices) fold_experts(layout, *devices);
  if (layout.devices() != *devices) fail("--parallel {} does not come to the {} of --devices", split, *devices);
}

void read_step(ParallelLayout& layout, const LayoutOptions& options) {
  if (options.microbatches && *options.microbatches < 1)
    fail("--microbatches must be at least 1, not {}", *options.microbatches);
  if (options.accumulate && *options.accumulate < 1)
    fail("--accumulate must be at least 1, not {}", *options.accumulate);
  if (options.microbatches && layout.devices() > 1 && layout[Scheme::Pipeline] == 1)
    fail("--microbatches needs --parallel pipeline");
  if (options.microbatches && options.accumulate && options.microbatches != options.accumulate)
    fail(
        "a pipeline accumulates the gradients of its microbatches, so give only one of --accumulate and "
        "--microbatches");
  layout.microbatches = layout.devices() > 1 && options.microbatches ? options.microbatches : options.accumulate;
  if (!options.checkpoint.empty())
    layout.checkpoint =
        static_cast<Checkpoint>(position_among(options.checkpoint, checkpoint_names, "kinds of checkpoint"));
  if (options.schedule.empty()) return;
  if (options.names_layout() && layout[Scheme::Pipeline] == 1) fail("--schedule needs --parallel pipeline");
  const std::vector<Assignment> given = assignments_in(options.schedule);
  if (given.size() > 1) fail("--schedule takes one schedule, not '{}'", options.schedule);
  layout.schedule = static_cast<PipelineSchedule>(position_among(given[0].name, pipeline_schedule_names, "schedules"));
  const bool interleaves = layout.schedule == PipelineSchedule::Interleaved;
  const auto& runs = given[0].value;
  layout.chunks = runs ? whole_text_as<Int>(*runs).value_or(0) : (interleaves ? 2 : 1);
  if (layout.chunks < 1 || layout.chunks > most_devices_in_layout || (runs && !interleaves))
    fail("only an interleaved schedule takes a number, its runs of layers for each stage, as in interleaved=4");
}

std::optional<NodeSize> read_node(const LayoutOptions& options, const Device& device, Int devices) {
  NodeSize node{options.node_devices.value_or(static_cast<Int>(device.value_or("node.devices", 0))),
                options.network.empty() ? device.value_or("node.network", 0)
                                        : parse_figure(options.network, Dimension::Bandwidth),
                options.node_devices || !options.network.empty()};
  if (options.node_devices && (node.devices < 1 || node.devices > most_devices_in_layout))
    fail("a node has from 1 to {} devices, not {}", most_devices_in_layout, node.devices);
  // Whoever gives --interconnect has described the network with it.
  if (!node.is_stated) return only_if(node.devices > 0 && node.bandwidth > 0 && options.interconnect.empty(), node);
  if (devices <= std::max<Int>(node.devices, 1) && (node.devices == 0 || node.bandwidth == 0)) return std::nullopt;
  if (node.devices == 0) fail("{} states no usual node; give its number of devices with --node", device.name);
  if (node.bandwidth == 0)
    fail("{} states no usual network; give what one device can send with --network", device.name);
  return node;
}

}  // namespace

Int LayoutOptions::most_linked(const Device& device) const {
  const auto has = [&](const char* key) { return device.find(key) != nullptr; };
  if (interconnect.empty() && !has("interconnect.bandwidth")) return 1;
  if (!network.empty() && !node_devices && !has("node.devices")) return 1;
  return node_devices && network.empty() && !has("node.network") ? std::max<Int>(*node_devices, 1)
                                                                 : most_devices_in_layout;
}

void LayoutOptions::check_alone() const {
  if (devices || !split.empty()) return;
  if (!interconnect.empty() || microbatches) fail("--interconnect and --microbatches need --devices and --parallel");
  if (node_devices || !network.empty() || !schedule.empty())
    fail("--node, --network and --schedule need --devices and --parallel");
}

void LayoutOptions::check_training(bool is_training) const {
  if (is_training || (!accumulate && checkpoint.empty() && schedule.empty())) return;
  fail("{} needs a training step; add --train",
       accumulate ? "--accumulate" : (schedule.empty() ? "--checkpoint" : "--schedule"));
}

ParallelLayout read_schemes(const LayoutOptions& options) {
  if (options.devices && (*options.devices < 1 || *options.devices > most_devices_in_layout))
    fail("--devices must be from 1 to {}, not {}", most_devices_in_layout, *options.devices);
  ParallelLayout layout;
  read_ways(layout, options.devices, options.split);
  read_step(layout, options);
  return layout;
}

ParallelLayout connected(ParallelLayout layout, const LayoutOptions& options, const Device& device) {
  layout.bandwidth = device.value_or("interconnect.bandwidth", 0);
  for (const auto& [name, value] : assignments_in(options.interconnect)) {
    (value ? layout.scheme_bandwidth[static_cast<std::size_t>(scheme_named(name))] : layout.bandwidth) =
        parse_figure(value.value_or(name), Dimension::Bandwidth);
  }
  // The sharded schemes are data parallelism too, unless plain replicas lie around them.
  for (const SchemeRules& rules : schemes()) {
    double& limit = layout.scheme_bandwidth[static_cast<std::size_t>(rules.scheme)];
    if (limit == 0 && rules.shards != Sharding::Nothing && layout[Scheme::Data] == 1)
      limit = layout.scheme_bandwidth[static_cast<std::size_t>(Scheme::Data)];
  }
  if (layout.bandwidth == 0 && layout.devices() > 1)
    fail("{} states no interconnect.bandwidth; give what one device can send, as in --interconnect \"50 GB/s\"",
         device.name);
  layout.node = read_node(options, device, layout.devices());
  layout.outward_bandwidth = layout.node ? layout.node->bandwidth : layout.bandwidth;
  if (layout.node && layout.devices() <= layout.node->devices) layout.node.reset();
  return layout;
}

ParallelLayout read_parallel_layout(const LayoutOptions& options, const Device& device) {
  options.check_alone();
  return connected(read_schemes(options), options, device);
}

}  // namespace solbound
