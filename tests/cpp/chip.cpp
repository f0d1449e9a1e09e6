#include "chip.h"

#include <algorithm>
#include <numeric>
#include <queue>

#include "solbound/support/integer.h"

namespace solbound::testing {

int Chip::add_cell(int bytes, bool is_in_memory) {
  cells_.push_back({bytes, is_in_memory});
  return length(cells_) - 1;
}

void Chip::access(int cell, bool has_copy) {
  int& last = cells_[cell].last;
  if (last >= 0) accesses_[last].next = length(accesses_);
  accesses_.push_back({cell, has_copy, last});
  last = length(accesses_) - 1;
}

std::optional<std::vector<int>> Chip::misses(double capacity) const {
  std::vector<int> missed(accesses_.size());
  std::vector<int> held(cells_.size());
  // The next accesses of the cells that can leave. Those that have passed sink to the bottom.
  std::priority_queue<int> leaving;
  Int excess = -static_cast<Int>(capacity);
  for (int now = 0; now < length(accesses_); ++now) {
    const Access& access = accesses_[now];
    const Cell& cell = cells_[access.cell];
    int& here = held[access.cell];
    if (access.previous >= 0 || cell.is_in_memory) missed[now] = cell.bytes - here;
    excess -= here;
    excess += here = access.next < 0 ? 0 : cell.bytes;
    if (access.next >= 0 && access.has_copy) leaving.push(access.next);
    while (excess > 0) {
      if (leaving.empty() || leaving.top() <= now) return std::nullopt;
      int& victim = held[accesses_[leaving.top()].cell];
      const int freed = static_cast<int>(std::min<Int>(victim, excess));
      victim -= freed;
      excess -= freed;
      if (victim == 0) leaving.pop();
    }
  }
  return missed;
}

std::optional<double> Chip::fetched(double capacity) const {
  const auto missed = misses(capacity);
  return missed ? std::optional(std::accumulate(missed->begin(), missed->end(), 0.0)) : std::nullopt;
}

double Chip::seconds(double capacity, double ahead, double bytes_a_second, double products_a_second) const {
  const auto missed = misses(capacity - ahead);
  if (!missed) return std::numeric_limits<double>::infinity();
  std::vector<double> done(accesses_.size());
  double memory = 0;
  double compute = 0;
  Int room = static_cast<Int>(ahead);
  for (int now = 0, oldest = 0; now < length(accesses_); ++now) {
    const Access& access = accesses_[now];
    if (const int bytes = (*missed)[now]; bytes > 0) {
      // A fetch waits for room in the queue, and for its value to exist.
      for (room -= bytes; room < 0 && oldest < now; room += (*missed)[oldest++])
        memory = std::max(memory, done[oldest]);
      memory = std::max(memory, access.previous < 0 ? 0 : done[access.previous]) + (bytes / bytes_a_second);
      compute = std::max(compute, memory);
    }
    done[now] = compute += access.is_product ? 1 / products_a_second : 0;
  }
  return compute;
}

}  // namespace solbound::testing
