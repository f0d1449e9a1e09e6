#include "solbound/support/interrupt.h"

#include <atomic>
#include <chrono>
#include <future>
#include <utility>
#include <vector>

namespace solbound {
namespace {

// Not a parameter, which would have to pass through every function, and every operator on sets.
thread_local std::function<bool()> is_interrupt_wanted;

}  // namespace

void interrupt_when(std::function<bool()> is_wanted) { is_interrupt_wanted = std::move(is_wanted); }

void check_interrupt() {
  // NOLINTNEXTLINE(bugprone-std-exception-baseclass): no handler of errors may catch it
  if (is_interrupt_wanted && is_interrupt_wanted()) throw Interrupted{};
}

void on_threads(std::size_t count, const std::function<void(std::size_t thread)>& task) {
  std::atomic<bool> is_abandoned = false;
  // Destroying one of these waits for its thread.
  std::vector<std::future<void>> running;
  running.reserve(count);
  try {
    for (std::size_t thread = 0; thread < count; ++thread) {
      running.push_back(std::async(std::launch::async, [&, thread] {
        interrupt_when([&] { return is_abandoned.load(); });
        task(thread);
      }));
    }
    for (std::future<void>& each : running) {
      while (each.wait_for(std::chrono::milliseconds(50)) == std::future_status::timeout) check_interrupt();
      each.get();
    }
  } catch (...) {
    is_abandoned = true;
    throw;
  }
}

}  // namespace solbound
