#pragma once

#include <optional>
#include <vector>

#include "solbound/bounds/roofline.h"

namespace solbound {

inline constexpr double worst_case_chance = 1e-6;

/// An estimate of the time that one run in a million exceeds: a Gumbel distribution, fitted by moments to the maxima of
/// blocks of consecutive samples. Never below the largest sample. Fewer than 100 samples give none.
std::optional<Seconds> estimate_worst_case(const std::vector<Seconds>& samples);

}  // namespace solbound
