#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>

#include "solbound/support/error.h"

namespace solbound::testing {

inline void expect_error(const std::function<void()>& action, const std::string& message) {
  try {
    action();
    ADD_FAILURE() << "no error, but expected: " << message;
  } catch (const InputError& error) {
    EXPECT_NE(std::string(error.what()).find(message), std::string::npos) << error.what() << "\nlacks: " << message;
  }
}

}  // namespace solbound::testing
