#include "solbound/parallel/shared_estimate.h"

#include <algorithm>
#include <cmath>

#include "solbound/parallel/device_kernels.h"

namespace solbound {
namespace {

/// Gradients are added up while the backward pass runs, which is this share of a microbatch.
constexpr double backward_share = 2.0 / 3;
/// What is left of a pipeline's bubble once the gradients of weights fill it.
constexpr double zero_bubble_share = 1.0 / 3;

/// Work and an exchange beside it overlap well unless they are about equal, as a kernel's arithmetic and traffic do.
Forecast overlapped(const Forecast& a, const Forecast& b) {
  const auto both = [](Seconds x, Seconds y) { return Seconds(std::hypot(x.count(), y.count())); };
  return {both(a.time, b.time), both(a.low, b.low), both(a.high, b.high)};
}

LinkBytes operator*(LinkBytes bytes, double times) { return {bytes.all * times, bytes.network * times}; }

}  // namespace

Forecast SharedEstimator::exchanging(Scheme scheme, DeviceGroup group, double calls, LinkBytes sent, bool may_fuse,
                                     Software software) const {
  if (group.members == 1) return {};
  double own = layout_->scheme_bandwidth[static_cast<std::size_t>(scheme)];
  // Where nearer groups share out the same weights, a scheme's own links carry only its part.
  if (const auto ways = static_cast<double>(layout_->own_ways(scheme));
      schemes()[static_cast<std::size_t>(scheme)].splits_batch && scheme != Scheme::Expert && ways > 1 &&
      group.members > ways)
    own *= (group.members - 1) / (ways - 1);
  const double bandwidth = own > 0 ? std::min(own, layout_->bandwidth) : layout_->bandwidth;
  return exchange_time(model_->terms(),
                       {.members = group.members,
                        .calls = calls,
                        .sent_bytes = sent.all - sent.network,
                        .bandwidth = std::min(bandwidth, peer_bandwidth_ * std::max(group.in_node - 1, 1.0)),
                        .may_fuse = may_fuse && group.nodes() == 1 && bandwidth >= own_bandwidth_,
                        .network_bytes = sent.network,
                        .network_bandwidth = layout_->node.value_or(NodeSize{}).bandwidth},
                       software);
}

/// What sharding moves for each microbatch, beside its kernels. FSDP gathers each layer for the forward pass and again
/// for the backward one, and both it and the second stage of ZeRO scatter the gradients at once.
Forecast SharedEstimator::moving_weights(const Passes& passes, Software software, double microbatches) const {
  const MemoryKinds& kinds = *passes.share->kinds;
  const bool is_training = passes.share->is_training;
  const bool gathers = layout_->shards(Sharding::Weights) > 1;
  const Int shards = layout_->shards(gathers ? Sharding::Weights : Sharding::Gradients);
  if (shards == 1 || (!gathers && microbatches == 1)) return {};
  const double gatherings = gathers ? (is_training ? 2 : 1) : 0;
  const double scatterings = is_training ? 1 : 0;
  const auto moved = [&](double DenseAndRouted::* kind, Int apart) {
    const double bytes = (gatherings * kinds.used_weights.*kind) + (scatterings * kinds.trained_weights.*kind);
    const DeviceGroup group = layout_->group_of_shares(std::max<Int>(shards / apart, 1), apart);
    const LinkBytes sent =
        ring_bytes(Pattern::AllGather, bytes / static_cast<double>((*layout_)[Scheme::Tensor] * apart), group);
    return exchanging(gathers ? Scheme::Fsdp : Scheme::Zero2, group,
                      bytes > 0 ? (gatherings + scatterings) * kinds.layers : 0, sent, false, software);
  };
  return (moved(&DenseAndRouted::dense, 1) += moved(&DenseAndRouted::routed, layout_->expert_shares())) *
         static_cast<double>(passes.count);
}

/// Among the devices that hold the same weights, once in a step. Small gradients go in buckets, so their number does
/// not count. Scattering them and gathering the new weights, as ZeRO does, moves as much.
Forecast SharedEstimator::adding_gradients(const PassShare& pass, Software software) const {
  if (layout_->token_shares() == 1) return {};
  const auto added = [&](double bytes, Int apart) {
    const DeviceGroup group = layout_->group_of_shares(std::max<Int>(layout_->token_shares() / apart, 1), apart);
    const auto parts = static_cast<double>((*layout_)[Scheme::Tensor] * (*layout_)[Scheme::Pipeline] * apart);
    return exchanging(layout_->replica_scheme(), group, 0, ring_bytes(Pattern::AllReduce, bytes / parts, group), false,
                      software);
  };
  const Int shards = layout_->shards(Sharding::Weights);
  const DenseAndRouted& trained = pass.kinds->trained_weights;
  return added(trained.dense, shards) += added(trained.routed, std::max(shards, layout_->expert_shares()));
}

Forecast SharedEstimator::updating(const Passes& passes, Software software) const {
  const double share = share_on_device(passes.share->kinds->trained_weights, *layout_, Sharding::OptimizerState);
  return passes.kernels->time_of(*model_, software, [&](KernelWork& work) {
    for (double* each : {&work.vector_ops, &work.weight_bytes, &work.external_bytes, &work.passed_bytes})
      *each *= share;
    work.experts = {};
    work.launches /= static_cast<double>((*layout_)[Scheme::Pipeline]);
    return work.phase == TrainingPhase::Optimizer ? 1.0 : 0.0;
  });
}

/// How many times one microbatch's way through all the stages a pass takes.
double SharedEstimator::turns(const Passes& passes, double microbatches) const {
  const auto stages = static_cast<double>((*layout_)[Scheme::Pipeline]);
  const MemoryKinds& kinds = *passes.share->kinds;
  // The slowest stage sets the pace of all the microbatches after the first.
  const double slowest = stage_excess(kinds.units, passes.is_decoding ? &StageUnit::read_bytes : &StageUnit::macs,
                                      (*layout_)[Scheme::Pipeline]);
  // In decoding, other steps fill the gaps.
  if (passes.is_decoding) return std::max(stages, microbatches * slowest) / stages;
  const double chunks =
      std::min(static_cast<double>(layout_->chunks), kinds.blocks > 0 ? std::ceil(kinds.blocks / stages) : infinity);
  const double share = layout_->schedule == PipelineSchedule::ZeroBubble ? zero_bubble_share : 1 / chunks;
  return std::max((1 + ((microbatches - 1) * slowest) + ((stages - 1) * share)) / stages, 1.0);
}

Forecast SharedEstimator::time_of(const Passes& passes, Software software, Int microbatches) const {
  const PassShare& pass = *passes.share;
  const auto count = static_cast<double>(microbatches);
  const auto repeats = static_cast<double>(passes.count);
  const DeviceKernels cut(pass, *layout_, count, passes.is_decoding);
  Forecast way = passes.kernels->time_of(*model_, software, [&](KernelWork& work) {
    cut.shrink(work);
    return cut.runs(work);
  });
  Forecast beside = moving_weights(passes, software, count);
  // With fewer samples than replicas, those that work send more than the mean.
  const double idle =
      std::max(static_cast<double>(layout_->replicas()) / std::max(pass.samples, 1.0), pass.sample_excess);
  for (const Collective& each : pass.usual) {
    const bool is_forward = each.kernel->phase() == TrainingPhase::Forward;
    double times = layout_->checkpoint == Checkpoint::Full && is_forward && each.scheme != Scheme::Pipeline ? 2 : 1;
    // The floors know only the forward pass of these. Gradients come back, and keys go round again with theirs.
    if (each.scheme == Scheme::Pipeline) times = static_cast<double>(layout_->chunks) * (pass.is_training ? 2 : 1);
    if (each.scheme == Scheme::Context && pass.is_training) times += 2;
    const double share = times * repeats * idle * static_cast<double>((*layout_)[Scheme::Pipeline]) / count;
    const bool is_hidden = !passes.is_decoding && each.scheme == Scheme::Context;
    (is_hidden ? beside : way) += exchanging(each.scheme, each.group, each.calls * times * repeats, each.usual * share,
                                             each.pattern == Pattern::AllReduce, software);
  }
  way = overlapped(way, beside);
  const double all_turns = turns(passes, count);
  if (!pass.is_training) return way * all_turns;
  const double last_backward = backward_share / static_cast<double>((*layout_)[Scheme::Pipeline]);
  return (way * (all_turns - last_backward) += overlapped(way * last_backward, adding_gradients(pass, software))) +=
         updating(passes, software);
}

std::pair<Forecast, Int> SharedEstimator::best_time_of(const Passes& passes, Software software, Int most) const {
  std::pair best(time_of(passes, software, layout_->microbatches ? most : 1), layout_->microbatches ? most : 1);
  // Small kernels are slow, and bubbles long.
  for (Int count = 2; count <= most && !layout_->microbatches; count *= 2) {
    const Forecast tried = time_of(passes, software, count);
    if (tried.time > 1.5 * best.first.time) break;
    if (tried.time < best.first.time) best = {tried, count};
  }
  return best;
}

Forecast SharedEstimator::attention_time(const Passes& passes, Software software) const {
  const DeviceKernels cut(*passes.share, *layout_, 1, passes.is_decoding);
  return passes.kernels->time_of(*model_, software, [&](KernelWork& work) {
    cut.shrink(work);
    return attends(work) ? 1.0 : 0.0;
  });
}

}  // namespace solbound
