#include "solbound/hardware/calibration/trials.h"

#include <sys/mman.h>
#ifdef __linux__
#include <sched.h>
#endif

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <memory>

#include "solbound/support/interrupt.h"
#include "solbound/support/text.h"

namespace solbound {
namespace {

double clock_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// Where pinning fails or does not exist, the scheduler spreads the threads.
void pin_to([[maybe_unused]] int processor) {
#ifdef __linux__
  cpu_set_t only{};
  CPU_SET(processor, &only);
  sched_setaffinity(0, sizeof only, &only);
#endif
}

void on_each(const std::vector<int>& processors, const std::function<void(std::size_t thread)>& task) {
  if (processors.empty()) fail("calibration needs at least one processor");
  on_threads(processors.size(), [&](std::size_t thread) {
    pin_to(processors[thread]);
    task(thread);
  });
}

/// Threads work for the same time, not on the same amount, so that slow cores do not hold back fast ones.
/// `piece` does some microseconds of work and returns the amount.
MeasuredRate run_trials(const std::vector<int>& processors, double seconds,
                        const std::function<double(std::size_t thread)>& piece) {
  // Starting a thread takes some tens of microseconds, and the first trials are lost to that.
  const auto trials = static_cast<std::size_t>(seconds / trial_seconds) + 2 + processors.size() / 8;
  std::vector<ThreadTrials> threads(processors.size(), ThreadTrials(trials));
  const double origin = clock_seconds();
  on_each(processors, [&](std::size_t thread) {
    double start = clock_seconds() - origin;
    threads[thread].add(0, start, 0);
    for (bool is_first = true; is_first || start < static_cast<double>(trials) * trial_seconds; is_first = false) {
      check_interrupt();
      const double amount = piece(thread);
      const double end = clock_seconds() - origin;
      threads[thread].add(start, end, amount);
      start = end;
    }
  });
  return best_trial(threads);
}

/// One thread's share of a working set, as four spans.
class alignas(128) WorkingSet {
 public:
  /// Called on the thread that will use it, so that its pages lie on that thread's memory node.
  void allocate(std::size_t bytes) {
    words_ = std::max<std::size_t>(bytes / 32 / 32, 1) * 32;
    // Spans that are a power of two apart would compete for the same cache sets.
    stride_ = words_ + 136;
    const std::size_t size = (stride_ * 32 / huge_page + 1) * huge_page;
    data_.reset(static_cast<std::uint64_t*>(std::aligned_alloc(huge_page, size)));
    if (data_ == nullptr) fail("calibration cannot get {} MiB of memory for a thread; free some", size >> 20);
#ifdef MADV_HUGEPAGE
    madvise(data_.get(), size, MADV_HUGEPAGE);
#endif
    std::memset(data_.get(), 1, stride_ * 32);
  }

  /// Goes on from where the last piece ended, whichever kernel ran it, so that the data is the least recently used.
  double run_piece(const MemoryKernel& kernel) {
    std::size_t done = 0;
    while (done < piece_words) {
      const std::size_t words = std::min(piece_words, words_ - next_);
      kernel.run(data_.get() + next_, words, stride_);
      next_ = next_ + words == words_ ? 0 : next_ + words;
      done += words;
    }
    return static_cast<double>(kernel.bytes_moved(done));
  }

 private:
  static constexpr std::size_t huge_page = std::size_t{2} << 20;
  static constexpr std::size_t piece_words = 8192;
  std::unique_ptr<std::uint64_t, void (*)(void*)> data_{nullptr, std::free};
  std::size_t words_ = 0;
  std::size_t stride_ = 0;
  std::size_t next_ = 0;
};

}  // namespace

void ThreadTrials::add(double start, double end, double amount) {
  const double from = start / trial_seconds;
  const double to = std::max(end / trial_seconds, from + 1e-9);
  for (auto trial = static_cast<std::size_t>(from); trial < work.size() && static_cast<double>(trial) < to; ++trial) {
    const auto opens = static_cast<double>(trial);
    work[trial] += amount * (std::min(to, opens + 1) - std::max(from, opens)) / (to - from);
    if (to - from > 0.5) was_interrupted[trial] = true;
  }
}

MeasuredRate best_trial(const std::vector<ThreadTrials>& threads) {
  MeasuredRate rate;
  const std::size_t trials = threads.front().work.size();
  for (std::size_t trial = 0; trial < trials; ++trial) {
    double work = 0;
    bool was_interrupted = false;
    for (const ThreadTrials& thread : threads) {
      work += thread.work[trial];
      was_interrupted = was_interrupted || thread.was_interrupted[trial];
    }
    rate.together = std::max(rate.together, work / trial_seconds);
    if (!was_interrupted) rate.undisturbed += 1 / static_cast<double>(trials);
  }
  for (const ThreadTrials& thread : threads) rate.apart += std::ranges::max(thread.work) / trial_seconds;
  return rate;
}

MeasuredRate measure_arithmetic(const ArithmeticKernel& kernel, const std::vector<int>& processors, double seconds) {
  if (kernel_total(kernel, 2, 2, 3) != 2.0 * (6 * kernel.macs + 2 * kernel.adds))
    fail<InternalError>("the {} kernel for {} does not do the work that it counts", kernel.name, name(kernel.format()));
  constexpr int rounds = 2000;
  std::vector<RegisterImage> images(processors.size(), filled_registers(kernel.operands, 2, 3));
  return run_trials(processors, seconds, [&](std::size_t thread) {
    kernel.run(rounds, images[thread]);
    return rounds * (2.0 * kernel.macs + kernel.adds);
  });
}

std::vector<MeasuredRate> measure_memory(const std::vector<MemoryKernel>& kernels, const std::vector<int>& processors,
                                         std::size_t bytes, double seconds_each) {
  std::vector<WorkingSet> sets(processors.size());
  on_each(processors, [&](std::size_t thread) { sets[thread].allocate(bytes / sets.size()); });
  std::vector<MeasuredRate> rates;
  rates.reserve(kernels.size());
  for (const MemoryKernel& kernel : kernels) {
    rates.push_back(
        run_trials(processors, seconds_each, [&](std::size_t thread) { return sets[thread].run_piece(kernel); }));
  }
  return rates;
}

}  // namespace solbound
