#include "solbound/einsum/workload.h"

#include <algorithm>

#include "solbound/support/text.h"

namespace solbound {

Workload::Workload(Request request, const Pass& prefill, const std::vector<Phase>& decode)
    : phases_(join({{prefill, prefill}}, decode)), request_(request), per_(Per::Answer) {
  if (request.batch < 1 || request.prompt_tokens < 1) fail("a request has at least one sequence and one token");
  for (const auto& [first, last, passes] : decode) {
    if (passes < 1 || first.kernel_costs().size() != last.kernel_costs().size())
      fail("a phase has at least one pass, and the same kernels at both ends");
  }
}

Workload Workload::of_steps(const std::vector<Workload>& steps) {
  Workload all(steps.at(0).first_pass());
  for (const Workload& step : std::span(steps).subspan(1))
    all.phases_.push_back({step.first_pass(), step.first_pass()});
  all.provenance = steps[0].provenance;
  all.is_of_steps_ = true;
  return all;
}

double Workload::repeats() const {
  if (is_of_steps_) return length(phases_);
  return per_ == Per::Token ? static_cast<double>(decode_steps()) : 1;
}

Workload Workload::timed_per(std::string_view per) const {
  if (per.empty()) return *this;
  if (!request_) fail("--per {} needs a language model that generates text; leave it out to time one run", per);
  const auto* found = std::ranges::find(per_names.begin() + 1, per_names.end(), per);
  if (found == per_names.end()) fail("--per takes answer, token or first-token, not '{}'", per);
  Workload timed = *this;
  timed.per_ = static_cast<Per>(found - per_names.begin());
  if (timed.repeats() == 0) fail("--per token needs decode steps; give --generate");
  return timed;
}

Workload Workload::changed(const SizeValues& sizes, const TypeChanges& types) const {
  const auto change = [&](const Pass& pass) {
    // A captured program's assumptions are its maker's too. One with named sizes has only those that are found anew.
    const bool is_sized = !pass.source().sizes.empty();
    return Pass(retype(resize(pass.source(), sizes), types), is_sized ? std::vector<Assumption>{} : pass.assumptions());
  };
  return with_passes(change);
}

Workload Workload::with_passes(const std::function<Pass(const Pass&)>& change) const {
  Workload made = *this;
  for (auto& [first, last, passes] : made.phases_) {
    first = change(first);
    last = passes == 1 ? first : change(last);
  }
  return made;
}

Int Workload::decode_steps() const {
  Int steps = 0;
  for (const Phase& phase : std::span(phases_).subspan(1)) steps += phase.passes;
  return steps;
}

MemoryUse Workload::memory() const {
  MemoryUse most;
  for (const Phase& phase : phases_) most = most_of(most, phase.last.memory());
  return most;
}

std::span<const Phase> Workload::timed() const {
  return per_ == Per::FirstToken ? std::span(phases_).first(1) : std::span(phases_).subspan(per_ == Per::Token ? 1 : 0);
}

MemoryUse most_of(const MemoryUse& a, const MemoryUse& b) {
  return {std::max(a.weights, b.weights), std::max(a.resident, b.resident), std::max(a.peak, b.peak)};
}

}  // namespace solbound
