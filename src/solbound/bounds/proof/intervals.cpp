#include "solbound/bounds/proof/intervals.h"

#include <algorithm>
#include <bit>

namespace solbound {
namespace {

/// Numbers with additions to a prefix, and their maximum.
class PrefixTree {
 public:
  explicit PrefixTree(int count)
      : leaves_(static_cast<int>(std::bit_ceil(static_cast<unsigned>(count + 1)))),
        best_(2 * leaves_),
        added_(2 * leaves_) {}

  double maximum() const { return best_[1]; }

  void add_below(int end, double amount) {
    for (int node = leaves_ + end; node > 1; node /= 2) {
      if (node % 2 == 1) {
        best_[node - 1] += amount;
        added_[node - 1] += amount;
      }
      best_[node / 2] = std::max(best_[node], best_[node ^ 1]) + added_[node / 2];
    }
  }

  void add_at(int position, double amount) {
    add_below(position + 1, amount);
    add_below(position, -amount);
  }

 private:
  int leaves_;
  std::vector<double> best_;
  std::vector<double> added_;
};

}  // namespace

// Entry j of the tree is the best total if j was the last event used, plus the open intervals that began after j.
double refetched(std::vector<ReuseInterval> intervals, double capacity) {
  if (intervals.empty()) return 0;
  std::vector<ReuseInterval> closing = intervals;
  std::ranges::sort(intervals, {}, &ReuseInterval::first);
  std::ranges::sort(closing, {}, &ReuseInterval::last);
  PrefixTree totals(closing.back().last + 1);
  double best = 0;
  auto closed = closing.begin();
  for (auto opened = intervals.begin(); opened != intervals.end();) {
    const int event = opened->first;
    for (; opened != intervals.end() && opened->first == event; ++opened) totals.add_below(event, opened->bytes);
    for (; closed->last < event; ++closed) totals.add_below(closed->first, -closed->bytes);
    const double total = totals.maximum() - capacity;
    best = std::max(best, total);
    totals.add_at(event, std::max(total, 0.0));
  }
  return best;
}

}  // namespace solbound
