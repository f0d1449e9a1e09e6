#include "solbound/plan/system/search.h"

#include <algorithm>

#include "solbound/support/interrupt.h"
#include "solbound/support/text.h"

namespace solbound {
namespace {

using Score = std::pair<double, double>;
using Scorer = std::function<Score(const SystemJobs&)>;

/// Branch and bound, the most promising option first. `bound` is never above the score of any way to go on, and
/// `finish` gives what a whole placement adds to its first part.
class PlacementSearch {
 public:
  PlacementSearch(const SystemSpec& spec, Scorer bound, std::function<double(const SystemJobs&)> finish = {})
      : spec_(spec), bound_(std::move(bound)), finish_(std::move(finish)) {}

  std::pair<StageChoices, Score> run() {
    count_placements(spec_);
    for (const SystemStage& stage : spec_.stages) choices_.push_back(stage.options.size() == 1 ? 0 : -1);
    if (const std::optional<Score> start = bounded()) descend(*start);
    if (best_.empty()) {
      fail(
          "no placement is possible: the output of '{}' must reach '{}' in another memory, and no link joins the two. "
          "Add one with `between`, or give the processors one `memory`",
          spec_.stages[unlinked_.first].name, spec_.stages[unlinked_.second].name);
    }
    return {best_, least_};
  }

 private:
  std::optional<Score> bounded() {
    const SystemJobs jobs = make_jobs(spec_, choices_);
    if (!jobs.unlinked) return bound_(jobs);
    unlinked_ = *jobs.unlinked;
    return std::nullopt;
  }

  bool improves(const Score& score) const { return best_.empty() || score < least_; }

  void descend(Score score) {
    check_interrupt();
    const auto open = std::ranges::find(choices_, -1);
    if (open == choices_.end()) {
      if (finish_) score.first = std::max(score.first, finish_(make_jobs(spec_, choices_)));
      if (improves(score)) std::tie(best_, least_) = std::pair(choices_, score);
      return;
    }
    std::vector<std::pair<Score, int>> branches;
    for (*open = 0; *open < length(spec_.stages[open - choices_.begin()].options); ++*open) {
      if (const std::optional<Score> each = bounded()) branches.emplace_back(*each, *open);
    }
    std::ranges::sort(branches);
    for (const auto& [least, option] : branches) {
      *open = option;
      if (improves(least)) descend(least);
    }
    *open = -1;
  }

  const SystemSpec& spec_;
  Scorer bound_;
  std::function<double(const SystemJobs&)> finish_;
  StageChoices choices_;
  StageChoices best_;
  Score least_;
  std::pair<int, int> unlinked_;
};

double highest_ratio(const std::vector<SystemCheck>& checks) {
  double highest = 0;
  for (const SystemCheck& each : checks) highest = std::max(highest, each.ratio);
  return highest;
}

}  // namespace

Int count_placements(const SystemSpec& spec) {
  double count = 1;
  for (const SystemStage& stage : spec.stages) count *= length(stage.options);
  if (count > most_placements) {
    fail("the stages can be placed in {:.0f} ways, and the search takes up to {}; list fewer processors in `on`", count,
         most_placements);
  }
  return static_cast<Int>(count);
}

StageChoices best_placement(const SystemSpec& spec) {
  const auto bound = [&](const SystemJobs& jobs) {
    Score score{highest_ratio(load_checks(spec, jobs)), 0};
    for (const SystemChain& chain : spec.chains) score.second += chain_latency(spec, jobs, chain).time;
    return score;
  };
  const auto finish = [&](const SystemJobs& jobs) { return highest_ratio(demand_checks(spec, jobs)); };
  return PlacementSearch(spec, bound, finish).run().first;
}

double least_over_placements(const SystemSpec& spec, const std::function<double(const SystemJobs&)>& figure) {
  return PlacementSearch(spec, [&](const SystemJobs& jobs) { return Score{figure(jobs), 0}; }).run().second.first;
}

}  // namespace solbound
