#include "solbound/plan/device_parameters.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "solbound/support/interrupt.h"
#include "solbound/support/numbers.h"
#include "solbound/support/text.h"

namespace solbound {
namespace {

/// The figures that a key sets, each with its value for a key of 1.
std::map<std::string, double> figures_set_by(const Device& device, const std::string& key) {
  std::map<std::string, double> found;
  const Figure* own = device.find(key == "on_chip" ? "on_chip.all" : key);
  if (own != nullptr) found[own->key] = 1;
  for (const Figure& figure : device.figures) {
    if (key == "peak" && figure.key.starts_with("peak.")) found[figure.key] = figure.value;
    if (key == "cores" && figure.written.ends_with(" a core")) found[figure.key] = figure.value / own->value;
  }
  if (!found.empty()) return found;
  std::vector<std::string> keys{"peak", "on_chip"};
  for (const Figure& figure : device.figures) keys.push_back(figure.key);
  fail("{} states no figure '{}'; add it in a device file, or vary one of {}", device.name, key, joined(keys));
}

/// The times of the matrix units, the vector units and the memory.
using Limits = std::array<double, 3>;

/// The sum of the largest limit over passes in which each goes evenly from `first` by `step`.
double sum_of_largest(const Limits& first, const Limits& step, Int low, Int high) {
  const auto at = [&](Int pass) {
    Limits limits = first;
    for (std::size_t k = 0; k < limits.size(); ++k) limits[k] += step[k] * static_cast<double>(pass);
    return limits;
  };
  const Limits from = at(low);
  const Limits to = at(high);
  const auto largest = std::ranges::max_element(from) - from.begin();
  if (to[largest] >= std::ranges::max(to))
    return (from[largest] + to[largest]) / 2 * static_cast<double>(high - low + 1);
  const Int middle = low + ((high - low) / 2);
  return sum_of_largest(first, step, low, middle) + sum_of_largest(first, step, middle + 1, high);
}

/// `fused` or `unfused` with all that does not depend on the device worked out, and equal kernels merged. It does what
/// `Roofline` and `sum_over_passes` do, without allocating.
class FlatRooflines {
 public:
  FlatRooflines(const Workload& workload, bool is_fused) : repeats_(workload.repeats()) {
    for (const auto& [first, last, passes] : workload.timed()) {
      std::map<std::pair<const Cost*, const Cost*>, std::size_t> seen;
      const auto from = is_fused ? std::vector{&first.graph().cost} : first.kernel_costs();
      const auto to = is_fused ? std::vector{&last.graph().cost} : last.kernel_costs();
      for (std::size_t k = 0; k < from.size(); ++k) {
        const auto [entry, is_new] = seen.try_emplace({from[k], to[k]}, parts_.size());
        if (is_new) parts_.push_back({{flatten(*from[k]), flatten(*to[k])}, passes});
        ++parts_[entry->second].count;
      }
    }
    peaks_.resize(kinds_.size());
  }

  double seconds(const Device& device, Fp32Policy policy) {
    for (std::size_t k = 0; k < kinds_.size(); ++k)
      peaks_[k] = find_rate(device, kinds_[k].first, kinds_[k].second, policy).peak;
    double sum = 0;
    for (const auto& [ends, passes, count] : parts_) {
      const Limits first = limits(ends[0], device);
      Limits step = limits(ends[1], device);
      for (std::size_t k = 0; k < step.size(); ++k)
        step[k] = passes == 1 ? 0 : (step[k] - first[k]) / static_cast<double>(passes - 1);
      sum += count * sum_of_largest(first, step, 0, passes - 1);
    }
    return sum / repeats_;
  }

 private:
  struct FlatCost {
    double bytes;
    /// With positions in `kinds_`.
    std::vector<std::pair<std::size_t, double>> operations;
  };
  struct Part {
    std::array<FlatCost, 2> ends;
    Int passes;
    double count = 0;
  };

  FlatCost flatten(const Cost& cost) {
    FlatCost flat{cost.bytes().real()};
    for (const auto& [kind, dtype, count] : cost.work.items()) {
      auto found = std::ranges::find(kinds_, std::pair(kind, dtype));
      if (found == kinds_.end()) found = kinds_.emplace(found, kind, dtype);
      flat.operations.emplace_back(found - kinds_.begin(),
                                   static_cast<double>(count) * (kind == Work::Kind::Vector ? 1 : 2));
    }
    return flat;
  }

  Limits limits(const FlatCost& cost, const Device& device) const {
    Limits times{0, 0, cost.bytes / device.bandwidth.value};
    for (const auto& [kind, operations] : cost.operations) {
      if (const Peak* peak = peaks_[kind])
        times[static_cast<std::size_t>(peak->unit)] += operations / peak->figure.value;
    }
    return times;
  }

  double repeats_;
  std::vector<std::pair<Work::Kind, DType>> kinds_;
  std::vector<const Peak*> peaks_;
  std::vector<Part> parts_;
};

}  // namespace

DeviceParameters::DeviceParameters(Device device, const std::vector<std::string>& keys) : device_(std::move(device)) {
  if (std::ranges::count(keys, "on_chip") > 0) device_ = device_.with_on_chip("1 KiB");
  std::map<std::string, std::string> setters;
  for (const std::string& key : keys) {
    const bool is_capacity = key.starts_with("on_chip");
    Parameter parameter{key, is_capacity ? 64 : (key.ends_with(".margin") ? 1 : 1e-9), is_capacity ? 0x1p50 : 1e30};
    for (const auto& [set, scale] : figures_set_by(device_, key)) {
      if (const auto [other, is_new] = setters.try_emplace(set, key); !is_new)
        fail("'{}' and '{}' both set {}; vary one of the two", other->second, key, set);
      parameter.places.emplace_back(&std::ranges::find(device_.figures, set, &Figure::key)->value, scale);
      if (device_.bandwidth.key == set) parameter.places.emplace_back(&device_.bandwidth.value, scale);
      for (Peak& peak : device_.peaks) {
        if (peak.figure.key == set) parameter.places.emplace_back(&peak.figure.value, scale);
      }
    }
    parameters_.push_back(std::move(parameter));
  }
}

void DeviceParameters::set(std::size_t parameter, double value) {
  const auto& [key, least, most, places] = parameters_[parameter];
  if (!is_within(value, least, most)) fail("{} takes values from {:g} to {:g}, not {:g}", key, least, most, value);
  for (const auto& [place, scale] : places) *place = value * scale;
}

std::vector<double> sweep_figures(const Workload& workload, const Device& device, Fp32Policy policy, NamedBound bound,
                                  const std::vector<std::string>& keys, std::span<const double> values) {
  if (keys.empty()) fail("a sweep needs values for at least one figure, such as memory.bandwidth");
  DeviceParameters parameters(device, keys);
  std::optional<FlatRooflines> flat;
  if (bound.member == &Bounds::fused || bound.member == &Bounds::unfused)
    flat.emplace(workload, bound.member == &Bounds::fused);
  KeptProofs proofs;
  std::vector<double> seconds(values.size() / keys.size());
  for (std::size_t row = 0; row < seconds.size(); ++row) {
    check_interrupt();
    for (std::size_t k = 0; k < keys.size(); ++k) parameters.set(k, values[(row * keys.size()) + k]);
    seconds[row] = flat ? flat->seconds(parameters.device(), policy)
                        : (find_bounds(workload, parameters.device(), policy, {}, &proofs).*bound.member).time.count();
  }
  return seconds;
}

}  // namespace solbound
