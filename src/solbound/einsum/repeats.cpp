#include "solbound/einsum/repeats.h"

#include <algorithm>
#include <span>

namespace solbound {

int Repeats::earliest(const Key& key, TensorId newest_operand, int block) {
  if (newest_operand != none) {
    First& first = firsts_[newest_operand];
    if (first.block == none) {
      first = {words_.size(), length(key.words()), block};
      words_.insert(words_.end(), key.words().begin(), key.words().end());
    }
    if (std::ranges::equal(std::span(words_).subspan(first.first_word, first.words), key.words())) return first.block;
  }
  return others_.get(key, [&] { return block; });
}

}  // namespace solbound
