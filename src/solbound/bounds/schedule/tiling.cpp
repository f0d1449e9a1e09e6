#include "solbound/bounds/schedule/tiling.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace solbound {
namespace {

/// A tiling this near the least traffic is not worth refining.
constexpr double good_enough = 1.005;
constexpr int refinements = 2;

class Search {
 public:
  Search(const TilingProblem& problem, double capacity)
      : problem_(problem), capacity_(capacity), grains_(problem.extents.size(), 1), depths_(problem.extents.size()) {
    for (const TileBuffer& buffer : problem.buffers) {
      for (const Span& span : buffer.spans) {
        if (span && span.grain < problem.extents[span.loop])
          grains_[span.loop] = std::max(grains_[span.loop], span.grain);
      }
    }
  }

  /// Shrinks tiles until they fit: from whole loops, and with the inner ones streamed from the start.
  std::optional<Tiling> with_order(const std::vector<int>& order) {
    for (int depth = 0; depth < length(order); ++depth) depths_[order[depth]] = depth;
    Tiling start{problem_.extents, order};
    evaluate(start);
    std::optional<Tiling> best = fitted(start);
    if (problem_.outer_loops < length(order) && !(best && is_good(*best))) {
      for (int loop = problem_.outer_loops; loop < length(order); ++loop) take_least_space(start, loop);
      if (auto other = fitted(start); other && (!best || other->traffic < best->traffic)) best = std::move(other);
    }
    return best;
  }

  bool is_good(const Tiling& tiling) const { return tiling.traffic <= good_enough * problem_.least_traffic(); }

 private:
  std::optional<Tiling> fitted(Tiling tiling) {
    while (tiling.space > capacity_) {
      if (!shrink(tiling)) return std::nullopt;
    }
    for (int round = 0; round < refinements && !is_good(tiling) && rebalance(tiling);) ++round;
    return tiling;
  }

  void take_least_space(Tiling& tiling, int loop) {
    for (const Int tile : {grains_[loop], Int{1}}) {
      Tiling trial = tiling;
      trial.tiles[loop] = tile;
      evaluate(trial);
      if (trial.space < tiling.space) tiling = std::move(trial);
    }
  }

  Int count(const Tiling& tiling, int loop) const { return ceil_div(problem_.extents[loop], tiling.tiles[loop]); }

  /// The least tile that makes at most `tiles` of them, rounded up to the loop's grain unless it is below that.
  Int tile_for(int loop, Int tiles) const {
    const Int size = ceil_div(problem_.extents[loop], tiles);
    return size < grains_[loop] ? size
                                : std::min(ceil_div(size, grains_[loop]) * grains_[loop], problem_.extents[loop]);
  }

  void evaluate(Tiling& tiling) {
    counts_.clear();
    for (int loop = 0; loop < length(tiling.tiles); ++loop) counts_.push_back(static_cast<double>(count(tiling, loop)));
    tiling.space = problem_.reserved;
    tiling.traffic = problem_.streamed;
    for (const TileBuffer& buffer : problem_.buffers) {
      double tile = buffer.width;
      double box = buffer.width;
      double with_overlaps = buffer.width;
      VariableMask followed = 0;
      int deepest = 0;
      for (std::size_t k = 0; k < buffer.spans.size(); ++k) {
        const Span& span = buffer.spans[k];
        const auto extent = static_cast<double>(buffer.extents[k]);
        const bool moves =
            span && counts_[span.loop] > 1 && (span.grain == 1 || tiling.tiles[span.loop] % span.grain == 0);
        box *= extent;
        if (!moves) {
          tile *= extent;
          with_overlaps *= extent;
          continue;
        }
        const auto overlap = static_cast<double>(span.high - span.low);
        const Int stride = tiling.tiles[span.loop] / span.denominator * span.numerator;
        tile *= std::clamp(static_cast<double>(stride) + overlap, 1.0, extent);
        with_overlaps *= extent + ((counts_[span.loop] - 1) * std::clamp(overlap, 0.0, extent));
        followed |= bit(span.loop);
        deepest = std::max(deepest, depths_[span.loop]);
      }
      tiling.space += tile;
      if (buffer.fetched == 0) continue;
      double passes = 1;
      for (const int loop : std::span(tiling.order).first(deepest))
        passes *= (followed & bit(loop)) != 0 ? 1 : counts_[loop];
      tiling.traffic += passes * (buffer.fetched + with_overlaps - box);
    }
  }

  /// Halves the tile that frees most space for the traffic that it adds.
  bool shrink(Tiling& tiling) {
    std::optional<Tiling> best;
    std::pair<double, double> best_score;
    Tiling trial = tiling;
    for (int loop = 0; loop < length(tiling.tiles); ++loop) {
      trial.space = tiling.space;
      for (Int tiles = 2 * count(tiling, loop); trial.tiles[loop] > 1 && trial.space >= tiling.space; tiles *= 2) {
        trial.tiles[loop] = tile_for(loop, tiles);
        if (trial.tiles[loop] < grains_[loop] && tiling.tiles[loop] > grains_[loop]) trial.tiles[loop] = grains_[loop];
        evaluate(trial);
        if (tiles > problem_.extents[loop]) break;
      }
      const double freed = tiling.space - std::max(trial.space, capacity_);
      const std::pair score((trial.traffic - tiling.traffic) / freed, -freed);
      if (freed > 0 && (!best || score < best_score)) {
        best = trial;
        best_score = score;
      }
      trial.tiles[loop] = tiling.tiles[loop];
    }
    if (!best) return false;
    tiling = *std::move(best);
    return true;
  }

  /// Gives one loop as few tiles as fit.
  void grow(Tiling& tiling, int loop) {
    Int fewest = 1;
    for (Int most = problem_.extents[loop]; fewest < most;) {
      const Int middle = most > 4 * fewest ? static_cast<Int>(std::sqrt(fewest * most)) : (fewest + most) / 2;
      tiling.tiles[loop] = tile_for(loop, middle);
      evaluate(tiling);
      if (tiling.space <= capacity_) {
        most = middle;
      } else {
        fewest = middle + 1;
      }
    }
    tiling.tiles[loop] = tile_for(loop, fewest);
    evaluate(tiling);
  }

  /// Trades the tile of one loop against that of another, which is where ragged tiles come from.
  bool rebalance(Tiling& tiling) {
    const double before = tiling.traffic;
    for (int changed = 0; changed < length(tiling.tiles); ++changed) {
      for (int grown = 0; grown < length(tiling.tiles); ++grown) {
        if (grown == changed || !gains_from_growing(tiling, grown)) continue;
        const Int tiles = count(tiling, changed);
        const Int nudge = std::max<Int>(tiles / 4, 1);
        for (const Int other : {tiles, tiles + nudge, tiles + (2 * nudge), problem_.extents[changed]}) {
          Tiling trial = tiling;
          trial.tiles[changed] = tile_for(changed, other);
          grow(trial, grown);
          if (trial.space <= capacity_ && trial.traffic < tiling.traffic) tiling = std::move(trial);
        }
      }
    }
    return tiling.traffic < before;
  }

  bool gains_from_growing(const Tiling& tiling, int loop) {
    Tiling trial = tiling;
    trial.tiles[loop] = tile_for(loop, std::max<Int>(count(tiling, loop) / 2, 1));
    evaluate(trial);
    return trial.traffic * good_enough < tiling.traffic;
  }

  const TilingProblem& problem_;
  double capacity_;
  Shape grains_;
  std::vector<int> depths_;
  std::vector<double> counts_;
};

}  // namespace

double TilingProblem::least_traffic() const {
  double total = streamed;
  for (const TileBuffer& buffer : buffers) total += buffer.fetched;
  return total;
}

std::optional<Tiling> find_tiling(const TilingProblem& problem, double capacity) {
  // A loop that most of the traffic follows repeats little, so it goes outside. Each gets a turn as the innermost.
  std::vector<double> following(problem.extents.size());
  for (const TileBuffer& buffer : problem.buffers) {
    for (const Span& span : buffer.spans) {
      if (span) following[span.loop] += buffer.fetched;
    }
  }
  std::vector<int> order(problem.extents.size());
  std::iota(order.begin(), order.end(), 0);
  const auto inner = order.begin() + problem.outer_loops;
  std::ranges::stable_sort(order.begin(), inner, std::greater(), [&](int loop) { return following[loop]; });
  Search search(problem, capacity);
  std::optional<Tiling> best = search.with_order(order);
  for (int moved = problem.outer_loops - 2; moved >= 0 && best && !search.is_good(*best); --moved) {
    std::vector<int> other = order;
    std::rotate(other.begin() + moved, other.begin() + moved + 1, other.begin() + problem.outer_loops);
    if (auto found = search.with_order(other); found && found->traffic < best->traffic) best = std::move(found);
  }
  return best;
}

}  // namespace solbound
