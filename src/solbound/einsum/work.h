#pragma once

#include <cstdint>
#include <vector>

#include "solbound/ir/dtype.h"
#include "solbound/support/quantity.h"

namespace solbound {

/// Arithmetic, by what decides its rate.
class Work {
 public:
  enum class Kind : std::uint8_t {
    Product,  ///< Multiply-accumulates
    Layer,    ///< Those of convolutions and recurrent layers, for which PyTorch allows TF32 by default
    Vector,
  };
  struct Item {
    Kind kind;
    DType dtype;
    Wide count;
  };

  void add(Item item);
  const std::vector<Item>& items() const { return items_; }
  Macs macs() const;
  VectorOps vector_ops() const;

 private:
  std::vector<Item> items_;
};

/// What some part of a workload takes if nothing but its operands and results passes through memory.
struct Cost {
  Work work;
  Bytes read;
  Bytes written;

  Bytes bytes() const { return read + written; }
};

}  // namespace solbound
