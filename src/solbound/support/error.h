#pragma once

#include <stdexcept>

namespace solbound {

/// The user's mistake. The message names the cause and, where there is one, the way out.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A fault in solbound itself.
class InternalError : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

}  // namespace solbound
