#pragma once

#include <vector>

namespace solbound {

/// Bytes that were fetched before event `first` and are needed after event `last`. At each event from the one to the
/// other they are on chip, or else they are fetched again.
struct ReuseInterval {
  int first;
  int last;
  double bytes;
  /// The two uses lie between these events.
  int opens;
  int closes;
};

/// The most that some intervals force: each is charged at one of its events, and each event used holds `capacity` of
/// them.
double refetched(std::vector<ReuseInterval> intervals, double capacity);

}  // namespace solbound
