#include <algorithm>

#include "solbound/diagnose/advice/pass.h"
#include "solbound/rewrite/algebra/shortcuts.h"
#include "solbound/support/text.h"

namespace solbound {
namespace {

/// What a change takes off two bounds.
struct Gain {
  Seconds unfused{};
  Seconds cache_aware{};
};

Gain gain_of(const PricedPass& pass, const Bounds& before, const Shortcut& shortcut) {
  const Bounds after = find_bounds(Workload(shortcut.program), *pass.device, pass.options->policy);
  return {before.unfused.time - after.unfused.time, before.cache_aware.time - after.cache_aware.time};
}

}  // namespace

void find_algebra(const PricedPass& pass, bool is_fused, Findings& findings) {
  const auto& [first, last, passes] = pass.stretch;
  const std::vector<Shortcut> shortcuts = find_shortcuts(last);
  if (shortcuts.empty()) return;
  const std::vector<Shortcut> at_first = passes == 1 ? std::vector<Shortcut>{} : find_shortcuts(first);
  const auto bounds_of = [&](const Workload& end) { return find_bounds(end, *pass.device, pass.options->policy); };
  const Bounds last_bounds = bounds_of(last);
  for (const Shortcut& shortcut : shortcuts) {
    Gain gain = gain_of(pass, last_bounds, shortcut);
    if (passes > 1) {
      // The gain is taken to grow evenly between the ends, from nothing if the first has no such shortcut.
      const auto same = std::ranges::find_if(at_first, [&](const Shortcut& other) {
        return other.kind == shortcut.kind && other.kernels == shortcut.kernels;
      });
      const Gain early = same == at_first.end() ? Gain{} : gain_of(pass, bounds_of(first), *same);
      const double half = static_cast<double>(passes) / 2;
      gain = {(gain.unfused + early.unfused) * half, (gain.cache_aware + early.cache_aware) * half};
    }
    Seconds before{};
    for (const int kernel : shortcut.kernels) before += pass.times[kernel];
    std::string change = shortcut.change;
    if (change.ends_with('.')) change.pop_back();
    Opportunity found = pass.priced({std::string(name(shortcut.kind)), Alters::Algorithm, change}, shortcut.kernels,
                                    std::max(before - gain.unfused, Seconds{}));
    found.count = shortcut.places;
    found.limit_gain = gain.cache_aware;
    findings.add(is_fused || gain.unfused <= Seconds{} ? pass.against_limit(found) : found,
                 shape_text({shortcut.kernels.begin(), shortcut.kernels.end()}));
  }
}

}  // namespace solbound
