#include "solbound/parallel/device_kernels.h"

#include <algorithm>
#include <cmath>

namespace solbound {
namespace {

void divide(double& extent, double ways) { extent = std::max(extent / ways, std::min(extent, 1.0)); }

/// A layer that widens is split by columns, and one that narrows by rows.
void split_matrix(MatrixProduct& product, double ways) {
  const double of_batch = std::clamp(product.batch, 1.0, ways);
  product.batch /= of_batch;
  divide(product.columns > product.depth ? product.columns : product.depth, ways / of_batch);
}

/// Takes as many ways as it can from the batch, and the rest from the longest side.
void split_anyhow(MatrixProduct& product, double ways) {
  const double of_batch = std::clamp(product.batch, 1.0, ways);
  product.batch /= of_batch;
  divide(product.rows >= product.depth ? product.rows : product.depth, ways / of_batch);
}

/// The most that any of several devices gets, where each gets `mean` with that variance.
double busiest(double mean, double variance, double devices) {
  // The expected largest of a few normal draws, which sqrt(2 ln n) overstates.
  return mean + (0.7 * std::sqrt(2 * std::max(variance, 0.0) * std::log(devices)));
}

void divide_samples_work(KernelWork& work, double ways) {
  for (double* each :
       {&work.vector_ops, &work.factorisation_macs, &work.external_bytes, &work.passed_bytes, &work.biased_bytes})
    *each /= ways;
}

}  // namespace

bool attends(const KernelWork& work) {
  const auto of_data = std::ranges::count(work.products, false, &MatrixProduct::has_weights);
  return work.kind == KernelWork::Kind::Attention ||
         (work.kind == KernelWork::Kind::Product && of_data == 2 && work.external_bytes > 0);
}

DeviceKernels::DeviceKernels(const PassShare& pass, const ParallelLayout& layout, double microbatches, bool is_decoding)
    : samples_(pass.samples),
      // A sample stays on one replica, however many are idle.
      sample_ways_(std::clamp(pass.samples, 1.0, static_cast<double>(layout.replicas())) * microbatches /
                   pass.sample_excess),
      context_ways_(static_cast<double>(layout[Scheme::Context])),
      tensor_ways_(static_cast<double>(layout[Scheme::Tensor])),
      microbatches_(microbatches),
      is_decoding_(is_decoding),
      layout_(&layout) {}

double DeviceKernels::runs(const KernelWork& work) const {
  if (work.phase == TrainingPhase::Optimizer) return 0;
  const bool is_repeated = layout_->checkpoint == Checkpoint::Full ||
                           (layout_->checkpoint == Checkpoint::Selective && work.products.empty());
  return work.phase == TrainingPhase::Forward && work.is_in_layer && is_repeated ? 2 : 1;
}

/// Each device takes whole heads of keys. Those that share one split its queries, and each reads all of its cache.
void DeviceKernels::shrink_attention(KernelWork& work) const {
  double by_heads = 1;
  for (MatrixProduct& product : work.products) {
    if (product.has_weights) {
      divide(product.rows, sample_ways_ * context_ways_);
      split_matrix(product, tensor_ways_);
      continue;
    }
    by_heads = std::clamp(product.batch / samples_, 1.0, tensor_ways_);
    product.batch /= sample_ways_ * by_heads;
    divide(product.rows, tensor_ways_ / by_heads);
    divide(!is_decoding_ ? product.rows : (product.columns > product.depth ? product.columns : product.depth),
           context_ways_);
  }
  divide_samples_work(work, sample_ways_ * context_ways_ * tensor_ways_);
  work.external_bytes *= tensor_ways_ / by_heads;
  work.weight_bytes /= tensor_ways_;
}

void DeviceKernels::shrink_experts(KernelWork& work) const {
  const auto groups = static_cast<double>((*layout_)[Scheme::Expert]);
  const auto parts = static_cast<double>(layout_->expert_parts());
  // The copies of the experts that get tokens share them.
  const double copies =
      std::max(sample_ways_ * context_ways_ / microbatches_ / static_cast<double>(layout_->expert_shares()), 1.0) *
      microbatches_;
  ExpertTables& experts = work.experts;
  experts.tokens /= copies;
  const double touched = experts.touched();
  const double mean = touched / groups;
  const double local = std::min(
      {busiest(mean, mean * (1 - (touched / experts.experts)), groups), touched, std::ceil(experts.experts / groups)});
  experts.local_share = local / touched;
  experts.table_bytes *= experts.local_share / parts;
  work.weight_bytes *= experts.local_share / parts;
  for (MatrixProduct& product : work.products) {
    const double rows = product.rows / copies;
    product.rows = std::max(std::min(busiest(rows / groups, rows / groups, groups), rows), 1.0);
    split_matrix(product, parts);
  }
  divide_samples_work(work, copies * groups * parts);
}

/// It sums over the samples, so its result keeps its size. Each further microbatch adds to that.
void DeviceKernels::shrink_weight_gradient(KernelWork& work) const {
  MatrixProduct& product = work.products[0];
  const double operands =
      product.depth * ((product.rows * product.row_width) + (product.columns * product.column_width));
  const double result = std::max(work.passed_bytes - operands, 0.0);
  const double ways = sample_ways_ * context_ways_;
  divide(product.depth, ways);
  divide(product.rows > product.columns ? product.rows : product.columns, tensor_ways_);
  work.passed_bytes -= result;
  divide_samples_work(work, ways * tensor_ways_);
  work.weight_bytes = (work.weight_bytes + (result * (microbatches_ > 1 ? 2 : 1))) / tensor_ways_;
}

void DeviceKernels::shrink(KernelWork& work) const {
  if (attends(work)) return shrink_attention(work);
  if (work.experts.table_bytes > 0) return shrink_experts(work);
  if (work.phase == TrainingPhase::Backward && work.products.size() == 1 && !work.products[0].has_weights &&
      work.products[0].batch == 1)
    return shrink_weight_gradient(work);
  const double ways = sample_ways_ * context_ways_;
  for (MatrixProduct& product : work.products) {
    if (product.has_weights) divide(product.rows, ways);
    product.has_weights ? split_matrix(product, tensor_ways_) : split_anyhow(product, ways * tensor_ways_);
  }
  divide_samples_work(work, ways * tensor_ways_);
  // A cast of sharded weights is made before they are gathered.
  const bool is_sharded = work.products.empty() && layout_->shards(Sharding::Weights) > 1;
  work.weight_bytes /= tensor_ways_ * (is_sharded ? static_cast<double>(layout_->shards(Sharding::Weights)) : 1);
}

}  // namespace solbound
