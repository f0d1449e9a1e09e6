#include "solbound/plan/serving/steady_state.h"

#include <algorithm>
#include <cmath>

namespace solbound {
namespace {

constexpr double overhead_spread = 2;
/// How an engine admits and orders requests can delay a first token far more than its kernels' spread does.
constexpr double first_token_spread = 4;
constexpr int halvings = 12;

Forecast with_overhead(Forecast step) { return step += Forecast::around(step_overhead, overhead_spread); }

Forecast prompt_step(const DevicePool& pool, const Forecast& kernels) {
  return with_overhead(longer_of(kernels, pool.launching_time()));
}

/// The whole prompts that an engine takes in a step, and at least one for each replica and stage.
double room_for_prompts(const DevicePool& pool, const RequestMix& mix) {
  return pool.replicas() * static_cast<double>(pool.layout()[Scheme::Pipeline] * mix.prompts_in_chunk());
}

/// The mean wait of a job, in times of its own service, at a server that is busy for that share of the time. With only
/// so many others, it cannot wait for more than half of them.
double queueing(double busy, double others) { return std::min(busy / (2 * std::max(1 - busy, 1e-9)), others / 2); }

}  // namespace

void describe(Fields& field, const Pace& pace) {
  field("first_token_seconds", pace.first_token, "From a request to its first token");
  field("seconds_per_token", pace.per_token, "From each token of an answer to the next");
  field("tokens_per_second", only_if(std::isfinite(pace.tokens_per_second), pace.tokens_per_second),
        "Of all the answers together. Null if nothing limits it.");
}

SteadyState::Floors SteadyState::floors(double concurrency) const {
  const double engines = std::min(pool_->engines(), concurrency);
  const double sequences = concurrency / engines;
  const DevicePool::StepFloors prompt = (prompts_ != nullptr ? prompts_ : pool_)->prefill_floors(1);
  const DevicePool::StepFloors step = pool_->decode_floors(sequences);
  const double steps = mix_.decode_steps();
  const auto pace = [&](SharedBound SharedFloors::* bound, BusyTimes DevicePool::StepFloors::* busy) {
    // In this time every sequence gets one answer. A prompt can share a step, and so the reading of the weights.
    double cycle = std::max((step.floors.*bound).time.count() * steps, (prompt.floors.*bound).time.count());
    const double prompts = prompts_ != nullptr ? concurrency / prompts_->engines() : sequences;
    for (std::size_t unit = 0; unit < 2; ++unit) {
      const double prefilling = prompts * (prompt.*busy)[unit];
      cycle = std::max(cycle, prefilling + (prompts_ != nullptr ? 0 : steps * (step.*busy)[unit]));
    }
    return Pace{(prompt.floors.*bound).time, (step.floors.*bound).time / mix_.tokens_per_step(),
                cycle > 0 ? concurrency * static_cast<double>(mix_.generate) / cycle : infinity};
  };
  Floors found{pace(&SharedFloors::floor, &DevicePool::StepFloors::busy),
               pace(&SharedFloors::hard_floor, &DevicePool::StepFloors::least_busy),
               pace(&SharedFloors::expected, &DevicePool::StepFloors::busy), step.floors.floor.bottleneck()};
  // A scheduler may keep all requests but one waiting for their first token.
  found.hard_floor.per_token = pool_->decode_floors(1).floors.hard_floor.time / mix_.tokens_per_step();
  return found;
}

/// Each step decodes all the sequences, and some steps take prompts too.
SteadyState::Cycle SteadyState::together(double sequences) const {
  const auto fresh = static_cast<double>(mix_.fresh_tokens());
  const double decoding = mix_.decode_steps();
  const auto chunks = static_cast<double>(mix_.chunks());
  const double room = room_for_prompts(*pool_, mix_);
  // Requests of equal lengths end together, and so their successors come together.
  const double arriving = mix_.spread == 0 ? sequences : 1 + (sequences * chunks / (decoding + chunks));
  const double at_once = std::min({arriving, room, sequences});
  const double mixed = sequences / at_once * chunks;
  const double steps = std::max(decoding + chunks, mixed);
  const double batch = std::max(sequences * decoding / steps, 1.0);
  const double beside = std::min(batch, sequences - at_once);
  const Forecast plain = with_overhead(pool_->decode_time(batch));
  // The sequences' rows join the prompts' in each product.
  Forecast with_prompts =
      pool_->chunk_time((at_once / chunks) + (beside * static_cast<double>(mix_.draft + 1) / fresh));
  if (beside > 0) with_prompts += pool_->attention_time(beside);
  with_prompts = prompt_step(*pool_, with_prompts);
  if (beside > 0) with_prompts = longer_of(with_prompts, plain);
  const double share = steps > chunks ? (mixed - chunks) / (steps - chunks) : 0;
  const Forecast per_step = with_prompts* share += plain * (1 - share);
  const double busy = quotient((with_prompts.time * share).count(), per_step.time.count()).value_or(0);
  const double ahead = mix_.spread == 0 ? 0 : queueing(busy, (sequences / at_once) - 1);
  Forecast first_token = with_prompts * std::max(chunks * (1 + ahead), steps - decoding);
  // A request comes when the next step has been planned. In a wave, that step takes the prompts before it.
  const double behind = mix_.spread == 0 ? 1 - (at_once / sequences) : 0;
  if (beside > 0) first_token += with_prompts* behind += per_step * (1 - behind);
  return {first_token, per_step, batch};
}

/// The more sequences decode, the faster they come back as prompts, until the other pool has a queue.
SteadyState::Cycle SteadyState::apart(double sequences) const {
  const double room = room_for_prompts(*prompts_, mix_);
  const double for_each = pool_->engines() / prompts_->engines();
  const double at_once = std::clamp(sequences * for_each, 1.0, room);
  const Forecast one = prompt_step(*prompts_, prompts_->prefill_time(1));
  const Forecast full = prompt_step(*prompts_, prompts_->prefill_time(at_once));
  const Forecast sending = prompts_->transfer_time();
  const Forecast receiving = pool_->transfer_time();
  const Forecast handing = longer_of(sending, receiving);
  // For each request of one engine, the time of what is busiest: the other pool's devices, or the links of either.
  const double service =
      std::max({for_each * full.time.count() / at_once, for_each * sending.time.count() / prompts_->replicas(),
                receiving.time.count() / pool_->replicas()});
  const auto cycle_at = [&](double batch) {
    const Forecast per_step = with_overhead(pool_->decode_time(std::max(batch, 1.0)));
    const double rate = batch / (per_step.time.count() * std::max(mix_.decode_steps(), 1e-9));
    const double busy = rate * service;
    const double waiting = busy >= 1 ? infinity : queueing(busy, sequences * for_each - 1);
    const Forecast first_token = (Forecast(one) += handing) +=
        (waiting > 0 && busy < 1 ? longer_of(full, handing) * waiting : Forecast{});
    const double needed = busy >= 1 ? infinity : batch + (rate * first_token.time.count());
    return std::tuple(Cycle{first_token, per_step, batch}, needed, rate);
  };
  double low = 0;
  double high = std::min(sequences, pool_->likely_sequences().value_or(sequences));
  for (int k = 0; k < halvings || low == 0; ++k)
    (std::get<1>(cycle_at((low + high) / 2)) > sequences ? high : low) = (low + high) / 2;
  auto [found, needed, rate] = cycle_at(low);
  // Whoever does not decode waits for a first token.
  found.first_token = found.first_token * std::max((sequences - low) / rate / found.first_token.time.count(), 1.0);
  return found;
}

Forecast SteadyState::burst(double sequences) const {
  const DevicePool& pool = prompts_ != nullptr ? *prompts_ : *pool_;
  const double prompts = std::max(sequences * pool_->engines() / pool.engines(), 1.0);
  const double at_once = std::min(prompts, room_for_prompts(pool, mix_));
  return prompt_step(pool, pool.prefill_time(at_once)) * ((1 + (prompts / at_once)) / 2);
}

std::optional<EstimatedPace> SteadyState::estimate(double concurrency) const {
  const double engines = std::min(pool_->engines(), concurrency);
  const double sequences = concurrency / engines;
  const double admitted = std::min(sequences, pool_->likely_sequences().value_or(sequences));
  if (!pool_->has_estimates() || admitted < 1 || (prompts_ != nullptr && prompts_->likely_sequences() == 0))
    return std::nullopt;
  const Cycle cycle = prompts_ != nullptr ? apart(sequences) : together(admitted);
  const Forecast at_start = mix_.rounds ? burst(admitted) : Forecast{};
  const auto pace = [&](Seconds Forecast::* end) {
    const Seconds decoding = cycle.per_step.*end * mix_.decode_steps();
    // Those for whom there is no room wait for others to end.
    const double turns = prompts_ != nullptr ? 1 : sequences / admitted;
    const Seconds life = (cycle.first_token.*end + decoding) * turns;
    // The first requests wait for each other's prompts, in place of being held up by them later.
    const Seconds start =
        std::max(at_start.*end - cycle.first_token.*end, Seconds{}) / static_cast<double>(mix_.rounds.value_or(1));
    return Pace{life - decoding + start, cycle.per_step.*end / mix_.tokens_per_step(),
                concurrency * static_cast<double>(mix_.generate) / life.count()};
  };
  EstimatedPace found{pace(&Forecast::time), pace(&Forecast::low), pace(&Forecast::high), cycle.batch * engines};
  found.slow.first_token = std::max(found.slow.first_token, found.likely.first_token * first_token_spread);
  return found;
}

}  // namespace solbound
