#pragma once

#include <optional>
#include <vector>

namespace solbound::testing {

/// A trace of accesses, replayed under optimal replacement: the bytes that are next used latest leave first. What an
/// operation has in hand takes no room, so this is a little kinder than any chip.
class Chip {
 public:
  /// Something that can be on chip. Before its first use it is in memory, or else that use makes it.
  int add_cell(int bytes, bool is_in_memory);
  /// A cell that has no copy in memory after an access stays until its next one.
  void access(int cell, bool has_copy = true);
  /// The last access completes a multiply-accumulate.
  void multiply() { accesses_.back().is_product = true; }

  /// The bytes fetched, or nothing if the cells that must stay do not fit.
  std::optional<double> fetched(double capacity) const;
  /// The time of the fetches and the products, which overlap: `ahead` bytes of the capacity queue early fetches.
  double seconds(double capacity, double ahead, double bytes_a_second, double products_a_second) const;

 private:
  struct Cell {
    int bytes;
    bool is_in_memory;
    int last = -1;
  };
  struct Access {
    int cell;
    bool has_copy;
    int previous;
    int next = -1;
    bool is_product = false;
  };

  /// The bytes that each access fetches.
  std::optional<std::vector<int>> misses(double capacity) const;

  std::vector<Cell> cells_;
  std::vector<Access> accesses_;
};

}  // namespace solbound::testing
