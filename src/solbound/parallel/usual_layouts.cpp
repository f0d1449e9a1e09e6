#include "solbound/parallel/usual_layouts.h"

#include <algorithm>

#include "solbound/support/text.h"

namespace solbound {
namespace {

constexpr Int most_tensor_ways = 16;
constexpr Int most_stages = 16;
constexpr Int most_inference_stages = 4;
constexpr Int most_searched = Int{1} << 16;

void add_with_replicas(std::vector<ParallelLayout>& found, ParallelLayout layout, Int replicas, JobTraits job) {
  const std::vector<Scheme> kinds =
      job.is_training && replicas > 1 ? std::vector{Scheme::Zero1, Scheme::Fsdp} : std::vector{Scheme::Data};
  for (const Scheme scheme : kinds) {
    layout[scheme] = replicas;
    if (replicas == 1 || job.wants_copies) found.push_back(layout);
    // The experts lie on the same devices as attention.
    for (Int experts = replicas * layout[Scheme::Tensor]; job.has_experts && experts > 1; experts /= 2) {
      ParallelLayout& spread = found.emplace_back(layout);
      spread.folded = spread[Scheme::Expert] = experts;
      if (!job.is_training || experts <= most_tensor_ways / 2 || experts % 2 != 0) break;
    }
    layout[scheme] = 1;
  }
}

}  // namespace

std::vector<ParallelLayout> usual_layouts(Int devices, JobTraits job, const ParallelLayout& step) {
  std::vector<ParallelLayout> found;
  for (Int stages = 1; stages <= (job.is_training ? most_stages : most_inference_stages); ++stages) {
    for (Int tensor = 1; tensor <= most_tensor_ways; ++tensor) {
      if (devices % (stages * tensor) != 0 || !job.heads.divide_among(tensor)) continue;
      const Int replicas = devices / (stages * tensor);
      // Engines put replicas around a pipeline, and not inside its stages.
      if (!job.is_training && stages > 1 && replicas > 1) continue;
      ParallelLayout layout = step;
      layout[Scheme::Tensor] = tensor;
      layout[Scheme::Pipeline] = stages;
      add_with_replicas(found, layout, replicas, job);
    }
  }
  return found;
}

void choose_microbatches(ParallelLayout& layout, ShareablePass& pass, const Device& device) {
  if (layout.microbatches || !pass.pass().is_training()) return;
  const Int most = std::max<Int>(pass.samples() / layout.replicas(), 1);
  const double capacity = device.value_or("memory.capacity", infinity);
  Int count = layout[Scheme::Pipeline] > 1 ? most : 1;
  while (count < most && memory_as_held(pass.memory(), layout, count, pass.samples()).total() > capacity)
    count = std::min(2 * count, most);
  if (count > 1) layout.microbatches = count;
}

std::vector<std::string> split_warnings(const MemoryKinds& kinds, const ParallelLayout& layout) {
  std::vector<std::string> found;
  const AttentionHeads& heads = kinds.heads;
  if (const Int ways = layout[Scheme::Tensor]; !heads.divide_among(ways)) {
    found.push_back(text(
        "{} heads of attention do not divide among tensor={}, so the usual engines and trainers refuse this layout.",
        heads.queries % ways != 0 ? heads.queries : heads.keys, ways));
  }
  if (const Int runs = layout[Scheme::Pipeline] * layout.chunks;
      kinds.blocks > 1 && static_cast<double>(runs) > kinds.blocks + 2)
    found.push_back(
        text("{} layers cannot fill {} parts of a pipeline, so the estimate leaves some empty.", kinds.blocks, runs));
  return found;
}

std::vector<std::size_t> linked_devices(const std::vector<Device>& devices, const LayoutOptions& sharing,
                                        Caveats& caveats) {
  std::vector<std::size_t> found;
  std::vector<std::string> others;
  const Int count = sharing.split.empty() ? device_counts(sharing, 1).back() : read_schemes(sharing).devices();
  for (std::size_t k = 0; k < devices.size(); ++k)
    count > sharing.most_linked(devices[k]) ? others.push_back(devices[k].name) : found.push_back(k);
  if (found.empty() && !devices.empty()) {
    // The first gives the reason.
    ParallelLayout any;
    any[Scheme::Data] = count;
    connected(any, sharing, devices[0]);
  }
  if (!others.empty())
    caveats.warn(
        {text("These state no links to so many others, and are left out: {}. See --interconnect and --network.",
              joined(others))});
  return found;
}

std::vector<Int> device_counts(const LayoutOptions& options, Int most) {
  const Int largest = options.devices.value_or(most);
  if (largest < 1 || largest > most_searched)
    fail("a search takes from 1 to {} devices, not {}", most_searched, largest);
  if (options.devices) return {largest};
  std::vector<Int> counts;
  for (Int count = 1; count <= most; count *= 2) counts.push_back(count);
  if (counts.back() != most) counts.push_back(most);
  return counts;
}

ParallelLayout step_of(LayoutOptions options) {
  if (options.microbatches) fail("--microbatches needs --parallel pipeline; a search chooses them for each layout");
  options.devices.reset();
  options.split.clear();
  return read_schemes(options);
}

}  // namespace solbound
