#pragma once

#include <gtest/gtest.h>

#include "random_network.h"
#include "solbound/einsum/pass.h"
#include "solbound/hardware/device.h"
#include "solbound/ir/parse.h"

namespace solbound::testing {

struct Family {
  Theme theme;
  Int side;
  unsigned seeds;
};

/// A failure shows the program.
inline void for_each_network(const Family& family, const std::function<void(const Pass&, unsigned seed)>& check) {
  for (unsigned seed = 0; seed < family.seeds && !::testing::Test::HasFatalFailure(); ++seed) {
    const std::string text = random_network(family.theme, family.side, seed);
    SCOPED_TRACE(text);
    check(Pass(parse_program(text)), seed);
  }
}

/// Memory moves a byte a nanosecond. Every contraction runs at one rate, and vector work is free.
inline Device plain_device(double capacity, double products_a_second) {
  const std::string peak = std::to_string(2 * products_a_second) + " FLOP/s";
  return read_device(R"({"memory": {"bandwidth": "1 GB/s"}, "peak": {"matrix": {"fp32": ")" + peak + R"("}}})")
      .with_on_chip(std::to_string(capacity) + " B");
}

}  // namespace solbound::testing
