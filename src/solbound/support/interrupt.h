#pragma once

#include <cstddef>
#include <functional>

namespace solbound {

/// Ends work that its caller no longer wants. It is no `std::exception`, so that no handler of errors takes it for one.
/// Whatever outlives a call, such as a memo table, must be sound wherever this is thrown.
struct Interrupted {};

/// From now on the calling thread asks `is_wanted` often, and throws `Interrupted` when it says yes. It should answer
/// in well under a microsecond. Each thread has its own, and starts with none.
void interrupt_when(std::function<bool()> is_wanted);

/// For loops that can run long. Set algebra calls it already.
void check_interrupt();

/// Runs `task(0)` to `task(count - 1)`, each on a thread of its own, and rethrows the error of the first that has one.
/// An interrupt of the calling thread reaches them all. None outlives the call.
void on_threads(std::size_t count, const std::function<void(std::size_t thread)>& task);

}  // namespace solbound
