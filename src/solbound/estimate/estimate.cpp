#include "solbound/estimate/estimate.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "solbound/estimate/eager_kernels.h"
#include "solbound/estimate/tuned_kernels.h"
#include "solbound/support/numbers.h"

namespace solbound {
namespace {

/// A long phase is timed at so many passes, evenly spaced.
constexpr Int sampled_passes = 8;

bool are_alike(const KernelWork& a, const KernelWork& b) {
  return a.kind == b.kind && a.products.size() == b.products.size();
}

Forecast over_passes(const KernelModel& model, Software software, const KernelWork& first, const KernelWork& last,
                     Int passes) {
  const auto all = static_cast<double>(passes);
  if (first == last) return model.time_of(last, software) * all;
  const auto samples = static_cast<double>(std::min(passes, sampled_passes));
  Forecast sum;
  for (int k = 0; k < samples; ++k) {
    const double position = ((k + 0.5) * all / samples) - 0.5;
    sum += model.time_of(between(first, last, position / (all - 1)), software);
  }
  return sum * (all / samples);
}

bool agree(const KernelWork& a, const KernelWork& b) {
  const auto same = [](double x, double y) { return is_close(x, y, 1e-3); };
  const auto same_shape = [&](const MatrixProduct& x, const MatrixProduct& y) {
    return same(x.batch, y.batch) && same(x.rows, y.rows) && same(x.columns, y.columns) && same(x.depth, y.depth);
  };
  return same(a.bytes(), b.bytes()) && same(a.experts.tokens, b.experts.tokens) &&
         std::ranges::equal(a.products, b.products, same_shape);
}

}  // namespace

Estimate& Estimate::operator+=(const Estimate& other) {
  eager += other.eager;
  tuned += other.tuned;
  if (other.borrowed_from) borrowed_from = other.borrowed_from;
  return *this;
}

void Estimate::divide_times(double by) {
  eager = eager * (1 / by);
  tuned = tuned * (1 / by);
}

Estimate Estimate::no_faster_than(Seconds least) const {
  const Forecast floor{least, least, least * (tuned.time > Seconds{} ? tuned.high / tuned.time : 1)};
  const Forecast quicker = tuned.time < eager.time ? tuned : eager;
  return {longer_of(eager, floor), longer_of(quicker, floor), borrowed_from};
}

void describe(Fields& field, const Estimate& estimate) {
  field.share("estimate");
  field("eager", estimate.eager, "With one library kernel for each operator");
  field("tuned", estimate.tuned, "Fused, and launched as a graph");
  field("borrowed_from", estimate.borrowed_from, "The device whose fitted terms it uses, if that is another");
}

void describe_estimate(Fields& field, const std::optional<Estimate>& estimate) {
  field.added("estimate", estimate,
              "What good software reaches, which is no bound. Null on a device with no fitted terms.");
}

PhaseKernels::PhaseKernels(const Phase& phase) : passes_(phase.passes) {
  const auto of_both_ends = [&](std::vector<KernelWork> (*find)(const Pass&)) {
    std::vector<KernelWork> last = find(phase.last);
    std::vector<KernelWork> first = phase.passes == 1 ? last : find(phase.first);
    return distinct(std::move(first), std::move(last));
  };
  kernels_ = {of_both_ends(eager_kernels), of_both_ends(tuned_kernels)};
}

std::vector<PhaseKernels::Equals> PhaseKernels::distinct(std::vector<KernelWork> first, std::vector<KernelWork> last) {
  // An empty cache can leave the first pass with other kernels.
  if (!std::ranges::equal(first, last, are_alike)) {
    first = last;
    has_like_ends_ = false;
  }
  std::map<std::pair<KernelWork, KernelWork>, std::size_t> positions;
  std::vector<Equals> found;
  for (std::size_t k = 0; k < last.size(); ++k) {
    if (last[k].launches == 0) continue;
    const auto [entry, is_new] = positions.try_emplace({std::move(first[k]), std::move(last[k])}, found.size());
    if (is_new) found.push_back({entry->first.first, entry->first.second});
    ++found[entry->second].count;
  }
  return found;
}

bool PhaseKernels::is_like(const PhaseKernels& other) const {
  const auto same = [](const Equals& a, const Equals& b) { return a.count == b.count && are_alike(a.last, b.last); };
  return std::ranges::equal(kernels_, other.kernels_,
                            [&](const auto& a, const auto& b) { return std::ranges::equal(a, b, same); });
}

std::optional<PhaseKernels> PhaseKernels::towards(const PhaseKernels& last, double share) const {
  if (!is_like(last)) return std::nullopt;
  PhaseKernels found = *this;
  for (std::size_t software = 0; software < kernels_.size(); ++software) {
    for (std::size_t k = 0; k < kernels_[software].size(); ++k) {
      Equals& own = found.kernels_[software][k];
      own.first = between(own.first, last.kernels_[software][k].first, share);
      own.last = between(own.last, last.kernels_[software][k].last, share);
    }
  }
  return found;
}

bool PhaseKernels::agrees_with(const PhaseKernels& other) const {
  const auto same = [](const Equals& a, const Equals& b) { return agree(a.first, b.first) && agree(a.last, b.last); };
  return is_like(other) && std::ranges::equal(kernels_, other.kernels_, [&](const auto& a, const auto& b) {
           return std::ranges::equal(a, b, same);
         });
}

PhaseKernels PhaseKernels::at(double share) const {
  PhaseKernels found = *this;
  found.passes_ = 1;
  for (std::vector<Equals>& kernels : found.kernels_) {
    for (Equals& each : kernels) each.first = each.last = between(each.first, each.last, share);
  }
  return found;
}

std::pair<double, double> PhaseKernels::further_expert_bytes() const {
  std::pair<double, double> bytes;
  for (const auto& [first, last, count] : kernels_[static_cast<std::size_t>(Software::Tuned)]) {
    bytes.first += count * first.experts.further_bytes();
    bytes.second += count * last.experts.further_bytes();
  }
  return bytes;
}

Forecast PhaseKernels::time_of(const KernelModel& model, Software software, const Change& change) const {
  Forecast device;
  KernelWork first;
  KernelWork last;
  double launches = 0;
  for (const Equals& each : kernels_[static_cast<std::size_t>(software)]) {
    last = each.last;
    const double count = each.count * (change ? change(last) : 1);
    if (count == 0) continue;
    first = passes_ == 1 ? last : each.first;
    if (change && passes_ > 1) change(first);
    device += over_passes(model, software, first, last, passes_) * count;
    launches += count * last.launches * (last.biased_bytes > 0 ? 2 : 1) * static_cast<double>(passes_);
  }
  // The host launches ahead while the device works.
  return software == Software::Eager ? longer_of(device, model.launching(launches)) : device;
}

double PhaseKernels::launches(Software software) const {
  double sum = 0;
  for (const Equals& each : kernels_[static_cast<std::size_t>(software)]) sum += each.count * each.last.launches;
  return sum;
}

Estimate PhaseKernels::estimate(const KernelModel& model) const {
  return {time_of(model, Software::Eager), time_of(model, Software::Tuned), model.terms().borrowed_from};
}

WorkloadKernels::WorkloadKernels(const Workload& workload) : repeats(workload.repeats()) {
  for (const Phase& phase : workload.timed()) phases.emplace_back(phase);
}

Estimate WorkloadKernels::estimate(const KernelModel& model) const {
  Estimate sum;
  for (const PhaseKernels& phase : phases) sum += phase.estimate(model);
  sum.divide_times(repeats);
  return sum;
}

std::optional<Estimate> WorkloadKernels::estimate(const Device& device, Fp32Policy policy, Seconds least) const {
  if (!has_estimate_terms(device)) return std::nullopt;
  return estimate(KernelModel(device, policy)).no_faster_than(least);
}

WholeEstimate sum_of_estimates(const Workload& workload, const std::vector<Estimate>& by_phase) {
  WholeEstimate found{by_phase[0], only_if(workload.request().has_value(), by_phase[0])};
  Estimate decoding;
  for (const Estimate& each : part(by_phase, 1)) decoding += each;
  found.whole += decoding;
  if (workload.request() && workload.decode_steps() > 0)
    found.per_token.emplace(decoding).divide_times(static_cast<double>(workload.decode_steps()));
  return found;
}

void describe_estimates(Fields& field, const std::optional<WholeEstimate>& estimate) {
  const WholeEstimate found = estimate.value_or(WholeEstimate{});
  describe_estimate(field, only_if(estimate.has_value(), found.whole));
  field.added("first_token_estimate", found.first_token, "Of a language model, the estimate of the prefill");
  field.added("per_token_estimate", found.per_token, "That of the mean decode step. Null without any.");
}

std::optional<Estimate> find_estimate(const Workload& workload, const Device& device, Fp32Policy policy,
                                      Seconds least) {
  return has_estimate_terms(device) ? WorkloadKernels(workload).estimate(device, policy, least) : std::nullopt;
}

std::vector<Seconds> eager_times(const Phase& phase, const KernelModel& model) {
  const std::vector<KernelWork> last = eager_kernels(phase.last);
  const std::vector<KernelWork> first = phase.passes == 1 ? last : eager_kernels(phase.first);
  std::map<std::pair<KernelWork, KernelWork>, Seconds> known;
  std::vector<Seconds> times;
  for (std::size_t k = 0; k < last.size(); ++k) {
    const auto [entry, is_new] = known.try_emplace({are_alike(first[k], last[k]) ? first[k] : last[k], last[k]});
    if (is_new) entry->second = over_passes(model, Software::Eager, entry->first.first, last[k], phase.passes).time;
    times.push_back(entry->second);
  }
  return times;
}

}  // namespace solbound
