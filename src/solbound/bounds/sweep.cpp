#include "solbound/bounds/sweep.h"

#include <algorithm>
#include <atomic>
#include <exception>

#include "solbound/support/interrupt.h"
#include "solbound/support/text.h"

namespace solbound {
namespace {

class Sweep {
 public:
  Sweep(const Program& program, const SizeTable& table, std::span<const Device> devices, Fp32Policy policy)
      : program_(program),
        table_(table),
        devices_(devices),
        policy_(policy),
        rows_(table.values.size() / table.names.size()),
        first_equal_(rows_),
        seconds_(rows_ * devices.size()) {
    Memo<std::size_t> seen;
    for (std::size_t row = 0; row < rows_; ++row) {
      check_interrupt();
      Key key;
      for (const Int value : values(row)) key << value;
      first_equal_[row] = seen.get(key, [&] { return row; });
    }
  }

  std::vector<BoundSeconds> run(int threads) {
    std::vector<Fault> faults(std::max<Int>(std::min<Int>(threads, static_cast<Int>(rows_)), 1));
    on_threads(faults.size(), [&](std::size_t thread) { faults[thread] = work(); });
    const Fault first = std::ranges::min(faults, {}, &Fault::row);
    if (first.error) std::rethrow_exception(first.error);
    for (std::size_t at = 0; at < seconds_.size(); ++at)
      seconds_[at] = seconds_[at - (at % rows_) + first_equal_[at % rows_]];
    return std::move(seconds_);
  }

 private:
  struct Fault {
    std::size_t row = 0;
    std::exception_ptr error;
  };

  std::span<const Int> values(std::size_t row) const {
    return table_.values.subspan(row * table_.names.size(), table_.names.size());
  }

  /// Rows are handed out in order, so every row before a fault is finished by some thread.
  Fault work() {
    for (std::size_t row = next_++; row < rows_; row = next_++) {
      try {
        if (first_equal_[row] == row) analyse(row);
      } catch (...) {
        next_ = rows_;
        return {row, std::current_exception()};
      }
    }
    return {rows_, nullptr};
  }

  void analyse(std::size_t row) {
    SizeValues sizes;
    for (std::size_t k = 0; k < table_.names.size(); ++k) sizes[table_.names[k]] = values(row)[k];
    try {
      const Pass pass(resize(program_, sizes));
      for (std::size_t k = 0; k < devices_.size(); ++k) {
        const Bounds bounds = find_bounds(pass, devices_[k], policy_);
        seconds_[(k * rows_) + row] = {bounds.unfused.time.count(), bounds.fused.time.count(),
                                       bounds.cache_aware.time.count(), bounds.hard_floor.time.count()};
      }
    } catch (const InputError& error) {
      std::vector<std::string> settings;
      for (const auto& [name, value] : sizes) settings.push_back(text("{}={}", name, value));
      fail("row {} ({}): {}", row, joined(settings), error.what());
    }
  }

  const Program& program_;
  const SizeTable& table_;
  std::span<const Device> devices_;
  Fp32Policy policy_;
  std::size_t rows_;
  std::vector<std::size_t> first_equal_;
  std::vector<BoundSeconds> seconds_;
  std::atomic<std::size_t> next_ = 0;
};

}  // namespace

std::vector<BoundSeconds> sweep_sizes(const Program& program, const SizeTable& table, std::span<const Device> devices,
                                      Fp32Policy policy, int threads) {
  if (program.sizes.empty()) fail("a sweep needs named sizes, and only a .loop file that declares some has them");
  if (table.names.empty()) fail("a sweep needs values for at least one size, such as {}", program.sizes[0].name);
  return Sweep(program, table, devices, policy).run(threads);
}

}  // namespace solbound
