#include "solbound/plan/compare.h"

#include <algorithm>
#include <utility>

#include "solbound/bounds/stretches.h"

namespace solbound {
namespace {

std::vector<std::string> weak_keys(const Device& device, const Work& work, Fp32Policy policy) {
  std::vector<std::string> keys;
  for (const Figure& figure : device.figures) {
    const auto is_priced_by_it = [&](const Work::Item& item) {
      const Peak* peak = find_rate(device, item.kind, item.dtype, policy).peak;
      return peak != nullptr && peak->figure.key == figure.key;
    };
    const std::string& key = figure.key;
    const bool always_counts = key == "power" || key.starts_with("memory.") || key.starts_with("on_chip.");
    if (figure.weak && (always_counts || std::ranges::any_of(work.items(), is_priced_by_it))) keys.push_back(key);
  }
  return keys;
}

}  // namespace

DeviceResult find_device_result(const PlanSubject& subject, const Device& device, Fp32Policy policy, NamedBound bound,
                                FloorOptions options) {
  DeviceResult result{subject.bounds(device, policy, options)};
  result.chosen = result.bounds.*bound.member;
  if (const Figure* capacity = device.find("memory.capacity")) {
    result.memory_share = subject.least_resident().real() / capacity->value;
    result.is_tight_fit = *result.memory_share <= 1 && subject.memory().resident.real() > capacity->value;
  }
  if (result.fits().value_or(true) && result.chosen.time.count() > 0) {
    result.per_second = static_cast<double>(subject.batch()) / result.chosen.time.count();
    if (const Figure* power = device.find("power")) result.per_second_per_watt = *result.per_second / power->value;
  }
  const Work work = priced_work(subject.timed());
  result.weak = weak_keys(device, work, policy);
  result.assumptions = rate_assumptions(device, work, policy);
  return result;
}

std::vector<ComparedDevice> compare_devices(const PlanSubject& subject, const std::vector<Device>& devices,
                                            Fp32Policy policy, NamedBound bound, const PriceList& prices) {
  std::vector<ComparedDevice> rows;
  for (std::size_t k = 0; k < devices.size(); ++k) {
    ComparedDevice row{&devices[k], find_device_result(subject, devices[k], policy, bound), prices.prices.at(k)};
    if (row.price && row.result.per_second)
      row.per_dollar = *row.result.per_second * (prices.is_hourly ? 3600 : 1) / *row.price;
    rows.push_back(std::move(row));
  }
  std::ranges::stable_sort(rows, {}, [](const ComparedDevice& row) {
    return std::pair(!row.result.fits().value_or(true), row.result.chosen.time.count());
  });
  return rows;
}

}  // namespace solbound
