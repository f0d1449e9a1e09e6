#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "solbound/diagnose/gap/collectives.h"

namespace solbound {

/// The ranks of one job, compared. Times are means over each rank's steps.
struct RankComparison {
  struct Rank {
    Int rank = 0;
    std::string source;
    Seconds step{};
    Seconds computing{};
    Seconds communicating{};
    Seconds waiting{};
    /// How long the others waited, on average, in the collectives that it joined last.
    Seconds holds_up{};
  };
  std::vector<Rank> ranks;
  /// Positions in `ranks`: the one that the others wait for, if one stands out, and the one to explain.
  std::optional<int> straggler;
  int shown = 0;
  /// Those of the rank that is shown, with their waiting.
  std::vector<CollectiveCall> collectives;
  std::vector<std::string> warnings;
};

/// Keeps only the collectives of each file, so that the files need not be in memory together.
class Job {
 public:
  /// Throws an InputError if the file cannot be another rank of the same job.
  void add(const Trace& trace, const std::string& source, std::optional<int> device, std::string_view step);
  /// A collective ends at about one time on all its ranks, so it is shortest on the one that came last. That needs no
  /// common clock.
  RankComparison compare() const;

 private:
  struct Member {
    RankComparison::Rank totals;
    std::vector<CollectiveCall> calls;
    int spans = 1;
  };
  /// A step's name and which of that name it is, a group, a kind and a size.
  using Series = std::tuple<std::pair<std::string, int>, std::string, std::string, double>;

  std::vector<Member> members_;
  /// By member, the positions of its calls.
  std::map<Series, std::map<int, std::vector<int>>> series_;
  Int world_size_ = 0;
};

void describe(Fields& field, const RankComparison& comparison);

}  // namespace solbound
