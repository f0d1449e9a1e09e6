#pragma once

#include <string>

#include "solbound/einsum/workload.h"
#include "solbound/hardware/device.h"
#include "solbound/ir/parse.h"

namespace solbound::testing {

/// In a nanosecond it moves a byte and does 100 bf16 MACs. Its chip holds 1,000,000 bytes.
inline Device round_device() {
  return read_device(R"({"name": "round", "memory": {"bandwidth": "1 GB/s"}, "on_chip": {"l2": "1 MB"},
                         "peak": {"matrix": {"bf16": "200 GFLOP/s"}}})");
}

/// 2,000,000 bytes of weights, and for each row 4,000 bytes and 1,000,000 MACs.
inline Workload round_layer(Int rows) {
  return Workload(parse_program("size B = " + std::to_string(rows) + R"(
    input x: bf16[B, 1000]  weight w: bf16[1000, 1000]  output y: bf16[B, 1000]
    for b < B, n < 1000, reduce k < 1000: y[b, n] += x[b, k] * w[k, n])"));
}

}  // namespace solbound::testing
