#pragma once

#include <algorithm>
#include <functional>
#include <random>

#include "solbound/affine/range.h"

namespace solbound::testing {

/// Seeded random boxes and index expressions.
class Dice {
 public:
  explicit Dice(unsigned seed) : engine_(seed) {}

  Int between(Int low, Int high) { return low + static_cast<Int>(engine_() % (high - low + 1)); }
  int below(int count) { return static_cast<int>(between(0, count - 1)); }

  Box box(int rank, Int longest) {
    Box ranges;
    for (int k = 0; k < rank; ++k) {
      const Int low = between(-2, 2);
      ranges.push_back({low, low + between(0, longest - 1)});
    }
    return ranges;
  }

  Index index(int rank, int depth = 2) {
    Index sum = between(-4, 6);
    for (int terms = 1 + below(2); terms > 0 && rank > 0; --terms) {
      const Int coefficient = below(2) == 0 ? 1 : between(-3, 4);
      Index factor = Index::variable(below(rank));
      if (depth > 0 && below(4) == 0) {
        const Index dividend = index(rank, depth - 1);
        const Int divisor = between(2, 6);
        factor = below(2) == 0 ? dividend / divisor : dividend % divisor;
      }
      sum = sum + factor * coefficient;
    }
    return sum;
  }

  Indices indices(int count, int rank) {
    Indices result;
    result.reserve(count);
    for (int k = 0; k < count; ++k) result.push_back(index(rank));
    return result;
  }

 private:
  std::mt19937 engine_;
};

inline void for_each_point(const Box& box, const std::function<void(const Shape&)>& visit, Shape point = {}) {
  if (point.size() == box.size()) {
    visit(point);
    return;
  }
  const Range range = box[point.size()];
  point.push_back(0);
  for (point.back() = range.low; point.back() <= range.high; ++point.back()) for_each_point(box, visit, point);
}

inline Shape evaluate(const Indices& map, const Shape& point) {
  Shape values;
  for (const Index& index : map) values.push_back(index.evaluate(point));
  return values;
}

inline bool satisfies(const Indices& guards, const Shape& point) {
  return std::ranges::all_of(guards, [&](const Index& guard) { return guard.evaluate(point) >= 0; });
}

}  // namespace solbound::testing
