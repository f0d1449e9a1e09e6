#include "solbound/diagnose/power.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "solbound/support/numbers.h"
#include "solbound/support/text.h"

namespace solbound {
namespace {

using PowerSamples = std::vector<PowerSample>;
using SampleMask = std::vector<bool>;

constexpr double used_utilisation = 0.1;
/// Below this, governors lower the clock to save power, which is not throttling.
constexpr double loaded_utilisation = 0.8;
/// A draw that varies by less than this factor shows no idle level.
constexpr double idle_contrast = 1.5;
constexpr double longest_dip_seconds = 1;
constexpr double slowed_clock = 0.95;
constexpr double throttled_share = 0.05;

/// NVML's other bits say that the GPU is idle or that its clocks were set.
constexpr std::array<std::pair<std::uint64_t, const char*>, 5> throttle_reasons{{{0x4, "power cap"},
                                                                                 {0x8, "hardware slowdown"},
                                                                                 {0x20, "thermal limit"},
                                                                                 {0x40, "hardware thermal slowdown"},
                                                                                 {0x80, "power brake"}}};

bool is_gpu_used(const PowerSample& sample) { return sample.utilisation.value_or(0) >= used_utilisation; }

/// The time that each sample stands for, or nothing if the log has no times.
std::vector<double> sample_periods(const PowerSamples& samples) {
  std::vector<double> gaps;
  for (size_t i = 1; i < samples.size(); ++i) {
    const auto &before = samples[i - 1].seconds, &now = samples[i].seconds;
    if (!before || !now) return {};
    gaps.push_back(*now - *before);
  }
  std::vector<double> steps = gaps;
  std::erase_if(steps, [](double gap) { return gap <= 0; });
  if (steps.empty()) return {};
  const double usual = lower_median(std::move(steps));
  // A long gap, or one backwards, is where the logger was stopped or the clock was set.
  double total = 0;
  for (double& gap : gaps) total += gap = gap < 0 || gap > 10 * usual ? usual : gap;
  // Stamps that are coarser than the samples only give the mean rate.
  if (std::ranges::count(gaps, 0.0) > 0) {
    gaps.assign(samples.size(), total / static_cast<double>(gaps.size()));
  } else {
    gaps.push_back(usual);
  }
  return gaps;
}

std::optional<PowerLevel> power_level(const PowerSamples& samples, const std::vector<double>& periods,
                                      const SampleMask& chosen) {
  PowerLevel level;
  double weight = 0;
  for (size_t i = 0; i < samples.size(); ++i) {
    if (!chosen[i]) continue;
    const double watts = samples[i].watts, period = periods.empty() ? 1 : periods[i];
    level.least_watts = level.samples++ == 0 ? watts : std::min(level.least_watts, watts);
    level.peak_watts = std::max(level.peak_watts, watts);
    level.mean_watts += watts * period;
    weight += period;
  }
  if (level.samples == 0) return std::nullopt;
  level.mean_watts /= weight;
  if (!periods.empty()) level.seconds = weight;
  return level;
}

/// A short dip, as between two inferences, is part of the time that they take.
void bridge_dips(SampleMask& running, const std::vector<double>& periods) {
  std::optional<size_t> last;
  double dip = 0;
  for (size_t i = 0; i < running.size(); ++i) {
    if (!running[i]) {
      dip += periods.empty() ? longest_dip_seconds : periods[i];
      continue;
    }
    if (last && dip <= longest_dip_seconds) {
      for (size_t j = *last; j < i; ++j) running[j] = true;
    }
    last = i;
    dip = 0;
  }
}

std::pair<SampleMask, std::string> find_powered_run(const PowerSamples& samples, const std::vector<double>& periods,
                                                    const PowerLevel& whole) {
  const bool has_idle_level = whole.peak_watts > idle_contrast * whole.least_watts;
  const double threshold = whole.least_watts + (whole.peak_watts - whole.least_watts) / 4;
  std::vector<std::string> tests;
  if (std::ranges::any_of(samples, is_gpu_used)) tests.emplace_back("with the GPU at least 10% used");
  if (has_idle_level) tests.push_back(text("above {:.3g} W (a quarter of the way from least to peak)", threshold));
  if (tests.empty()) {
    return {SampleMask(samples.size(), true),
            "Nothing in the log tells a run from idle, so all of it is taken as the run."};
  }
  SampleMask running;
  for (const PowerSample& each : samples) {
    running.push_back(is_gpu_used(each) || (has_idle_level && each.watts > threshold));
  }
  bridge_dips(running, periods);
  return {running, text("The run is the samples {}, and dips of up to {} between them.", joined(tests, " or "),
                        periods.empty() ? "one sample" : "1 s")};
}

void find_slowed_clocks(const PowerSamples& samples, const SampleMask& running, Throttling& found) {
  // Against the highest clock so far, so that a governor's ramp at the start of a run is no fall.
  double reached = 0, loaded = 0, slowed = 0;
  for (size_t i = 0; i < samples.size(); ++i) {
    const PowerSample& sample = samples[i];
    if (!running[i]) reached = 0;
    if (!running[i] || !sample.hertz || sample.utilisation.value_or(1) < loaded_utilisation) continue;
    const double hertz = *sample.hertz;
    reached = std::max(reached, hertz);
    loaded += 1;
    slowed += hertz < slowed_clock * reached ? 1 : 0;
    found.highest_hertz = std::max(found.highest_hertz.value_or(hertz), hertz);
    found.least_hertz = std::min(found.least_hertz.value_or(hertz), hertz);
  }
  if (!found.highest_hertz || !found.least_hertz) {
    const bool has_clocks = std::ranges::any_of(samples, [](const auto& each) { return each.hertz.has_value(); });
    found.evidence = has_clocks ? "The GPU was never 80% used, so its clock says nothing." : "No clocks in this log.";
    return;
  }
  found.slowed_share = slowed / loaded;
  found.is_throttled = found.slowed_share >= throttled_share;
  found.evidence =
      text("Under load the clock was {:.0f} to {:.0f} MHz; it had fallen by over 5% in {:.0f}% of samples.",
           *found.least_hertz / 1e6, *found.highest_hertz / 1e6, 100 * found.slowed_share);
}

Throttling find_throttling(const PowerSamples& samples, const SampleMask& running) {
  Throttling found;
  find_slowed_clocks(samples, running, found);
  std::vector<std::uint64_t> masks;
  for (size_t i = 0; i < samples.size(); ++i) {
    const PowerSample& sample = samples[i];
    if (!running[i]) continue;
    if (sample.reasons) masks.push_back(*sample.reasons);
    found.peak_celsius = std::max(found.peak_celsius, sample.celsius);
  }
  if (masks.empty()) return found;
  bool is_throttled = found.is_throttled.value_or(false);
  for (const auto& reason : throttle_reasons) {
    const auto count = std::ranges::count_if(masks, [&](std::uint64_t mask) { return (mask & reason.first) != 0; });
    if (count == 0) continue;
    const double share = static_cast<double>(count) / static_cast<double>(masks.size());
    found.reasons.emplace_back(reason.second, share);
    found.evidence += text(" The driver reports a {} in {:.0f}% of the run.", reason.second, 100 * share);
    is_throttled |= share >= throttled_share;
  }
  if (found.reasons.empty()) found.evidence += " The driver reports no throttling.";
  found.is_throttled = is_throttled;
  return found;
}

DevicePower device_power(const PowerSeries& series) {
  const PowerSamples& samples = series.samples;
  const std::vector<double> periods = sample_periods(samples);
  const auto whole = power_level(samples, periods, SampleMask(samples.size(), true));
  if (!whole) fail("the power log has no samples of {}", series.name);
  auto [running, rule] = find_powered_run(samples, periods, *whole);
  SampleMask idle = running;
  idle.flip();
  return {.name = series.name,
          .whole = *whole,
          .run = power_level(samples, periods, running).value_or(*whole),
          .idle = power_level(samples, periods, idle),
          .rule = std::move(rule),
          .throttling = find_throttling(samples, running)};
}

bool sat_unused(const PowerSeries& series) {
  return std::ranges::none_of(series.samples, is_gpu_used) &&
         std::ranges::any_of(series.samples, [](const auto& each) { return each.utilisation.has_value(); });
}

}  // namespace

PowerUse power_use(const PowerLog& log, Seconds time, double macs) {
  const std::optional<double> seconds = only_if(time > Seconds{}, time.count());
  const std::optional<double> flops = only_if(macs > 0, 2 * macs);
  PowerUse use{log.source, log.format, log.measures};
  use.notes = log.notes;
  const bool is_any_used = !std::ranges::all_of(log.devices, sat_unused);
  if (!is_any_used) use.notes.emplace_back("No GPU was 10% used at any sample. Was the log taken during the run?");
  std::vector<std::string> counted;
  double idle_watts = 0;
  bool has_idle = true;
  for (const PowerSeries& series : log.devices) {
    DevicePower& device = use.devices.emplace_back(device_power(series));
    device.is_counted = !is_any_used || !sat_unused(series);
    if (!device.is_counted) continue;
    counted.push_back(device.name);
    use.run_watts += device.run.mean_watts;
    has_idle &= device.idle.has_value();
    idle_watts += device.idle.value_or(PowerLevel{}).mean_watts;
    if (device.run.samples < 10) {
      use.notes.push_back(text("The run has only {} of the samples of {}; log for longer, or more often.",
                               device.run.samples, device.name));
    }
  }
  if (log.devices.size() > 1) {
    use.notes.push_back(
        text("The run's power is that of {}. The log does not say whose work a GPU did, so log only "
             "the run's own (nvidia-smi -i).",
             joined(counted, " + ")));
  }
  if (has_idle) use.idle_watts = idle_watts;
  if (!seconds) return use;
  const double joules = use.run_watts * *seconds;
  use.joules_per_inference = joules;
  if (has_idle) use.joules_above_idle = std::max(use.run_watts - idle_watts, 0.0) * *seconds;
  if (flops && *flops > 0 && joules > 0) use.flops_per_joule = *flops / joules;
  return use;
}

void describe(Fields& field, const PowerLevel& level) {
  field.share("power_level");
  field("samples", level.samples, "Its readings");
  field("seconds", level.seconds, "Its length. Null if the log has no times.");
  field("mean_watts", level.mean_watts, "The mean");
  field("least_watts", level.least_watts, "The lowest reading");
  field("peak_watts", level.peak_watts, "The highest reading");
}

void describe(Fields& field, const Throttling& found) {
  field("throttled", found.is_throttled, "Whether it was slowed");
  field("highest_hertz", found.highest_hertz, "The highest clock in the run");
  field("least_hertz", found.least_hertz, "The lowest");
  field("slowed_share", only_if(found.highest_hertz.has_value(), found.slowed_share),
        "The share of the run at a lowered clock");
  field.with_sign("peak_celsius", found.peak_celsius, "The highest temperature");
  field("reasons", found.reasons, "The share of the run with each reason that the driver gave");
  field("evidence", found.evidence, "A sentence");
}

void describe(Fields& field, const PowerUse& use) {
  field.share("power");
  field("source", use.source, "The file, as it was given");
  field("format", use.format, "The kind of log");
  field("measures", use.measures, "The rails or the column that were read");
  field("run_watts", use.run_watts, "The mean in the run, added over the devices that are counted");
  field("idle_watts", use.idle_watts, "The same when idle, if the log shows that");
  field("joules_per_inference", use.joules_per_inference, "Null without a time");
  field("joules_above_idle", use.joules_above_idle, "The part of that beyond idle power");
  field("flops_per_joule", use.flops_per_joule, "The same as FLOP/s per watt");
  field.list("devices", use.devices, "Each device in the log", [&](const DevicePower& device) {
    field("name", device.name, "Its name");
    field("counted", device.is_counted, "Whether it took part in the run");
    field("log", device.whole, "The whole log");
    field("run", device.run, "The run");
    field("idle", device.idle, "The idle part, if there is one");
    field("rule", device.rule, "How the run was told from idle");
    field("throttling", device.throttling, "Null stands for what was not logged");
  });
  field("notes", use.notes, "What was guessed or skipped");
}

void describe(Fields& field, const PowerResult& result) {
  field.version();
  field("power", result.use, "The power log");
}

}  // namespace solbound
