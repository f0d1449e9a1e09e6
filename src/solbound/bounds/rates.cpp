#include "solbound/bounds/rates.h"

#include <algorithm>

#include "solbound/support/text.h"

namespace solbound {
namespace {

/// Formats that serve equally well; the fastest is taken.
using Rung = std::vector<Format>;

/// The type's own formats first, then each wider one that holds all of its values.
std::vector<Rung> contraction_ladder(DType dtype, bool allows_tf32) {
  using enum Format;
  std::vector<Rung> wide{{Tf32, Fp32}, {Fp64}};
  const std::vector<Rung> from_half = join({{Fp16, Bf16}}, wide);
  if (dtype == DType::F64) return {{Fp64}};
  if (dtype == DType::F32 && !allows_tf32) return {{Fp32}, {Fp64}};
  if (dtype == DType::F16 || dtype == DType::BF16) return join({{dtype == DType::F16 ? Fp16 : Bf16}}, wide);
  if (bits(dtype) > 8) return wide;
  const std::vector<Rung> from_byte = join({{is_float(dtype) ? Fp8 : Int8}}, from_half);
  return bits(dtype) == 8 ? from_byte : join({{is_float(dtype) ? Fp4 : Int4}}, from_byte);
}

std::vector<Rung> vector_ladder(DType dtype) {
  using enum Format;
  if (dtype == DType::F64) return {{Fp64}};
  if (dtype == DType::F32) return {{Fp32}, {Fp64}};
  // Integer and logical work has no peak of its own, so it gets the kindest.
  return {is_float(dtype) ? Rung{Fp16, Bf16} : Rung{Int8, Fp16, Bf16, Fp32}, {Fp32}, {Fp64}};
}

/// Built once: every analysis asks for all of them.
const std::vector<Rung>& ladder(bool is_vector, DType dtype, bool allows_tf32) {
  static const auto ladders = [] {
    std::vector<std::array<std::vector<Rung>, 3>> all;
    for (int each = 0; each <= static_cast<int>(DType::F64); ++each) {
      const auto type = static_cast<DType>(each);
      all.push_back({contraction_ladder(type, false), contraction_ladder(type, true), vector_ladder(type)});
    }
    return all;
  }();
  return ladders[static_cast<std::size_t>(dtype)][is_vector ? 2 : int{allows_tf32}];
}

const Peak* fastest(const Device& device, const Rung& rung, bool vector_only) {
  const Peak* best = nullptr;
  for (const Peak& peak : device.peaks) {
    if ((vector_only && peak.unit != Unit::Vector) || std::ranges::count(rung, peak.format) == 0) continue;
    // A calibrated vector peak includes pipes that only add, which are of no use to a contraction.
    if (!vector_only && device.is_calibrated && peak.unit == Unit::Vector &&
        device.find(text("peak.matrix.{}", name(peak.format))) != nullptr)
      continue;
    if (best == nullptr || peak.figure.value > best->figure.value) best = &peak;
  }
  return best;
}

}  // namespace

Fp32Policy parse_fp32_policy(std::string_view name) {
  const auto* found = std::ranges::find(fp32_policy_names, name);
  if (found == fp32_policy_names.end()) fail("fp32 must be tf32, torch or ieee, not '{}'", name);
  return static_cast<Fp32Policy>(found - fp32_policy_names.begin());
}

Rate find_rate(const Device& device, Work::Kind kind, DType dtype, Fp32Policy policy) {
  const bool is_vector = kind == Work::Kind::Vector;
  const bool allows_tf32 = policy == Fp32Policy::Tf32 || (policy == Fp32Policy::Torch && kind == Work::Kind::Layer);
  // Processors multiply 16-bit integers faster than floats, and no faster than bytes.
  if (device.is_calibrated && !is_float(dtype) && bits(dtype) == 16) dtype = DType::I8;
  Rate::Fit fit = Rate::Fit::Native;
  for (const Rung& rung : ladder(is_vector, dtype, allows_tf32)) {
    if (const Peak* peak = fastest(device, rung, is_vector)) return {peak, fit};
    fit = Rate::Fit::Wider;
  }
  // Emulating a wide type takes at least as long as one pass in the widest that the device has.
  for (int format = length(format_names) - 1; format >= 0; --format) {
    if (const Peak* peak = fastest(device, {static_cast<Format>(format)}, is_vector))
      return {peak, Rate::Fit::Narrower};
  }
  return {};
}

std::vector<Assumption> rate_assumptions(const Device& device, const Work& work, Fp32Policy policy) {
  std::vector<Assumption> found;
  const auto note = [&](std::string sentence, bool errs_upward) {
    if (std::ranges::count(found, sentence, &Assumption::text) == 0)
      found.push_back({std::move(sentence), errs_upward});
  };
  const auto note_weakness = [&](const Figure& figure) {
    if (!figure.weak) return;
    note(device.is_calibrated
             ? text("{} of {} ({}) may be too low. {}", figure.key, device.name, figure.written, figure.note)
             : text("{} of {} ({}) is a weakly sourced figure.", figure.key, device.name, figure.written),
         true);
  };
  if (device.is_calibrated) {
    note(text("The roofs of {} are measured, not rated. The hard floor allows {:.3g} times the peaks and {:.3g} times "
              "the "
              "bandwidth.",
              device.name, device.boost(), device.memory_boost()),
         true);
  }
  note_weakness(device.bandwidth);
  for (const Work::Item& item : work.items()) {
    const auto [peak, fit] = find_rate(device, item.kind, item.dtype, policy);
    if (peak == nullptr) {
      note(text("{} states no vector peak, so vector work is taken as free.", device.name), false);
      continue;
    }
    if (fit != Rate::Fit::Native) {
      const bool is_wider = fit == Rate::Fit::Wider;
      note(text("{} lists no unit for {} {}; they run at the peak of {}, {}.", device.name, name(item.dtype),
                item.kind == Work::Kind::Vector ? "vector operations" : "contractions", name(peak->format),
                is_wider ? "the next wider type" : "the widest type that it has"),
           is_wider);
    }
    note_weakness(peak->figure);
    const Figure* measured = device.find(text("measured.{}", name(peak->format)));
    if (measured != nullptr && item.kind != Work::Kind::Vector && measured->value > peak->figure.value) {
      note(text("{} has been measured at {} in {}, above its rated {}: a card that runs past the rated clock can beat "
                "the compute time.",
                device.name, measured->written, name(peak->format), peak->figure.written),
           true);
    }
  }
  return found;
}

}  // namespace solbound
