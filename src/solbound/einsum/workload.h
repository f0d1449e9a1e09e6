#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "solbound/einsum/phase.h"
#include "solbound/einsum/retype.h"

namespace solbound {

/// What a language model is asked for.
struct Request {
  Int batch = 1;
  Int prompt_tokens = 1;
};

/// Loop IR that a language model or a user wrote, for a whole source or for one operator.
struct Translation {
  std::string source;
  std::optional<std::string> model;
  std::optional<std::string> file;
  std::optional<Int> attempts;
  bool is_cached = false;
  std::vector<std::string> checked_on;
  std::vector<std::string> warnings;
};

/// Where a workload came from.
struct Provenance {
  /// The target, as it was given.
  std::string source;
  /// The options that changed its types, such as "--dtype fp8".
  std::vector<std::string> what_ifs;
  std::vector<Translation> translations;
};

/// What is timed: a run, or a language model's whole answer, mean decode step or prefill.
enum class Per : std::uint8_t { Run, Answer, Token, FirstToken };
inline constexpr std::array<std::string_view, 4> per_names{"run", "answer", "token", "first-token"};

/// All that is known of a job without a device: its phases, in order. Copies share their analysis.
class Workload {
 public:
  explicit Workload(Program program) : Workload(Pass(std::move(program))) {}
  explicit Workload(const Pass& pass) : phases_{{pass, pass}} {}
  /// `decode` has a pass for each token after the first.
  Workload(Request request, const Pass& prefill, const std::vector<Phase>& decode);

  /// The steps of a server, each the first pass of a workload. What is timed is their mean.
  static Workload of_steps(const std::vector<Workload>& steps);

  /// The same workload, timed per "answer", "token" or "first-token". Empty keeps it as it is.
  Workload timed_per(std::string_view per) const;
  /// The same program with other sizes and types, without capturing it again.
  Workload changed(const SizeValues& sizes, const TypeChanges& types) const;

  Workload with_passes(const std::function<Pass(const Pass&)>& change) const;

  const std::vector<Phase>& phases() const { return phases_; }
  /// The only one, or the prefill.
  const Pass& first_pass() const { return phases_[0].first; }
  const std::optional<Request>& request() const { return request_; }
  Int decode_steps() const;
  /// The most of any pass.
  MemoryUse memory() const;

  Per per() const { return per_; }
  std::span<const Phase> timed() const;
  /// How often those phases hold what is timed.
  double repeats() const;
  bool is_of_steps() const { return is_of_steps_; }

  Provenance provenance;

 private:
  std::vector<Phase> phases_;
  std::optional<Request> request_;
  Per per_ = Per::Run;
  bool is_of_steps_ = false;
};

/// The greater of the two in each figure.
MemoryUse most_of(const MemoryUse& a, const MemoryUse& b);

}  // namespace solbound
