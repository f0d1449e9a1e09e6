#include "solbound/plan/subject.h"

#include <algorithm>

#include "solbound/bounds/stretches.h"
#include "solbound/support/text.h"

namespace solbound {

PlanSubject::PlanSubject(const Pass& pass, std::string_view per) : phases_{{pass, pass}}, per_("run") {
  if (!per.empty()) fail("--per {} needs a language model that generates text; leave it out to time one run", per);
}

PlanSubject::PlanSubject(const Generation& generation, std::string_view per)
    : phases_(stretches_of(generation)), per_(per.empty() ? "answer" : per), batch_(generation.batch) {
  if (per_ != "answer" && per_ != "token" && per_ != "first-token")
    fail("--per takes answer, token or first-token, not '{}'", per);
  if (per_ != "token") return;
  if (generation.decode.empty()) fail("--per token needs decode steps; give --generate");
  repeats_ = 0;
  for (const Phase& phase : generation.decode) repeats_ += static_cast<double>(phase.passes);
}

PlanSubject PlanSubject::changed(const SizeValues& sizes, const TypeChanges& types) const {
  const auto change = [&](const Pass& pass) {
    // A captured program's assumptions are its maker's too. One with named sizes has only those that are found anew.
    const bool is_sized = !pass.source().sizes.empty();
    return Pass(retype(resize(pass.source(), sizes), types), is_sized ? std::vector<Assumption>{} : pass.assumptions());
  };
  PlanSubject made = *this;
  made.proofs_ = {};
  for (auto& [first, last, passes] : made.phases_) {
    first = change(first);
    last = passes == 1 ? first : change(last);
  }
  return made;
}

std::vector<Phase> PlanSubject::timed() const {
  return {phases_.begin() + (per_ == "token" ? 1 : 0), per_ == "first-token" ? phases_.begin() + 1 : phases_.end()};
}

MemoryUse PlanSubject::memory() const { return most_memory(phases_); }

Bytes PlanSubject::least_resident() const { return least_resident_bytes(phases_); }

Bounds PlanSubject::bounds(const Device& device, Fp32Policy policy, FloorOptions options) const {
  Bounds sum;
  for (const Phase& phase : timed()) sum += find_bounds(phase, device, policy, {}, &proofs_, options);
  for (const auto& [name, member] : named_bounds) {
    for (Seconds Bound::* time :
         {&Bound::time, &Bound::compute_time, &Bound::memory_time, &Bound::compute_limited_time})
      sum.*member.*time /= repeats_;
  }
  for (Credit& credit : sum.credits) {
    credit.saves_alone /= repeats_;
    credit.saves_last /= repeats_;
  }
  return sum;
}

}  // namespace solbound
