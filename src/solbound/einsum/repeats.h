#pragma once

#include <vector>

#include "solbound/ir/program.h"
#include "solbound/support/memo.h"

namespace solbound {

/// Finds the earliest block with a given key. Equal blocks have the same newest operand, and most tensors are the
/// newest operand of just one block. That one is kept beside the tensor, which spares a cache miss in a large table.
class Repeats {
 public:
  explicit Repeats(int tensors) : firsts_(tensors) {}

  /// `newest_operand` may be `none`. Returns `block` itself if the key is new.
  int earliest(const Key& key, TensorId newest_operand, int block);

 private:
  struct First {
    std::size_t first_word = 0;
    int words = 0;
    int block = none;
  };

  std::vector<First> firsts_;
  std::vector<std::int64_t> words_;
  Memo<int> others_;
};

}  // namespace solbound
