#include "solbound/estimate/kernel_model.h"

#include <algorithm>
#include <cmath>

#include "solbound/bounds/latency.h"

namespace solbound {
namespace {

using Kind = KernelWork::Kind;

constexpr std::array tile_sides{16.0, 32.0, 64.0, 128.0, 256.0};
constexpr std::array query_tiles{16.0, 64.0, 128.0};
constexpr double largest_tile = 128 * 256;
/// Libraries have no small tiles for 8 bits and fewer.
constexpr double least_narrow_tile = 64 * 128;
/// The parts into which the depth may be split, if there are too few tiles for the cores.
constexpr std::array depth_splits{1.0, 2.0, 4.0, 8.0, 16.0, 32.0};
/// Filling a tile's pipeline and storing its sums costs as much as this depth.
constexpr double ramp_depth = 64;
/// For each score: its scale, the maximum, the shift, the exponential and the sum.
constexpr double softmax_operations = 5;
/// cuDNN's backward attention has 2.5 times the products of the forward one, and on an H200 takes 2.96 times as long.
constexpr double backward_attention_share = 2.5 / 2.96;
/// A convolution with fewer channels in a group does not run on the matrix units.
constexpr double least_matrix_side = 4;
/// A peak of no more than this multiple of the vector peak is that of the same units.
constexpr double least_matrix_lead = 1.5;
/// Together the cores can always draw this multiple of the memory's bandwidth.
constexpr double least_cache_lead = 1.5;
/// A GPU's thread waits some 400 cycles for a load. A processor fetches ahead.
constexpr double gpu_load_operations = 100;
/// No table has kernels that wait for their loads.
constexpr double serial_spread = 3;
/// A launch is between half and twice as dear from one host and one operator to another.
constexpr double launch_spread = 2;

/// Libraries keep their sums in fp32.
Device without_fp16_sums(Device device) {
  std::erase_if(device.peaks,
                [](const Peak& peak) { return peak.figure.key.starts_with("peak.matrix_fp16_accumulate"); });
  return device;
}

double pieces(double extent, double side) { return std::ceil((extent / side) - 1e-9); }

}  // namespace

Forecast& Forecast::operator+=(const Forecast& other) {
  time += other.time;
  low += other.low;
  high += other.high;
  return *this;
}

Forecast longer_of(const Forecast& a, const Forecast& b) {
  return {std::max(a.time, b.time), std::max(a.low, b.low), std::max(a.high, b.high)};
}

void describe(Fields& field, const Forecast& forecast) {
  field.share("forecast");
  field("seconds", forecast.time, "The likely time. It is no bound.");
  field("low", forecast.low, "The lower end of its range");
  field("high", forecast.high, "The upper end");
}

KernelModel::KernelModel(const Device& device, Fp32Policy policy)
    : terms_(estimate_terms(device)),
      roofline_(without_fp16_sums(device), policy),
      cores_(device.value_or("cores", 1)),
      operation_latency_(Latencies(device).operation.count()),
      load_latency_(operation_latency_ * (device.find("on_chip.shared") != nullptr ? gpu_load_operations : 1)),
      is_calibrated_(device.is_calibrated),
      has_fp4_(device.find("peak.matrix.fp4") != nullptr) {
  for (const Figure& figure : device.figures) {
    if (figure.key.starts_with("on_chip.") && figure.key != "on_chip.registers")
      capacity_ = std::max(capacity_, figure.value);
  }
  const double fastest = find_rate(device, Work::Kind::Product, DType::F16, policy).peak->figure.value;
  core_bandwidth_ = std::max(fastest / terms_.tile_intensity, least_cache_lead * device.bandwidth.value) / cores_;
}

bool KernelModel::has_matrix_unit(const KernelWork& work) const {
  const double vector = vector_rate(work.product_type);
  return !std::isfinite(vector) ||
         roofline_.operations_per_second(work.product_kind, work.product_type) / 2 > least_matrix_lead * vector;
}

bool KernelModel::is_narrow(const KernelWork& work) const {
  const auto peak = [&](DType dtype) { return roofline_.operations_per_second(work.product_kind, dtype); };
  return bits(work.product_type) <= 8 && peak(work.product_type) > peak(DType::F16);
}

/// Where there are units for fp4, engines narrow the activations instead.
bool KernelModel::unpacks(const KernelWork& work, const MatrixProduct& product) const {
  return product.is_routed && bits(product.column_type) < 8 && bits(work.product_type) > 8 &&
         (!has_fp4_ || product.column_type != DType::F4);
}

double KernelModel::product_rate(const KernelWork& work) const {
  const double peak = roofline_.operations_per_second(work.product_kind, work.product_type) / 2;
  const double rate =
      peak * (has_matrix_unit(work) || bits(work.product_type) < 32 ? terms_.product_share : terms_.vector_share);
  if (work.kind == Kind::Attention)
    return rate * terms_.attention_share * (work.phase == TrainingPhase::Backward ? backward_attention_share : 1);
  if (work.kind == Kind::Convolution) return rate * terms_.convolution_share;
  return is_narrow(work) ? peak * terms_.narrow_share : rate;
}

/// A peak counts a multiply-add as two, and few other operations pair up.
double KernelModel::vector_rate(DType dtype) const {
  const double peak = roofline_.operations_per_second(Work::Kind::Vector, dtype == DType::F64 ? dtype : DType::F32);
  return peak > 0 ? peak / 2 : infinity;
}

bool KernelModel::is_direct(const KernelWork& work, const MatrixProduct& product) const {
  return work.kind == Kind::Convolution && product.batch > 1 &&
         std::min(product.rows, product.columns) < least_matrix_side && std::isfinite(vector_rate(work.product_type));
}

/// The best choice of tiles. A tile waits for its core's matrix unit or for its operands, and tiles run in waves.
double KernelModel::tiled_time(const MatrixProduct& product, const KernelWork& work) const {
  const double rate = product_rate(work);
  const double least_tile = is_narrow(work) ? least_narrow_tile : 0;
  // Only a matrix unit pads a single row to a tile.
  const bool pads = has_matrix_unit(work);
  double best = infinity;
  for (const double height : tile_sides) {
    for (const double width : tile_sides) {
      if (height * width > largest_tile || height * width < least_tile) continue;
      const double tiles = product.batch * pieces(product.rows, height) * pieces(product.columns, width);
      const double fetched = (std::min(height, product.rows) * product.row_width) +
                             (std::min(width, product.columns) * product.column_width);
      const double sums = pads ? height * width : std::min(height, product.rows) * std::min(width, product.columns);
      const double step = std::max(sums * cores_ / rate, fetched / core_bandwidth_);
      for (const double split : depth_splits) {
        const double adding = split > 1 ? terms_.kernel_time : 0;
        best = std::min(best, (pieces(tiles * split, cores_) * ((product.depth / split) + ramp_depth) * step) + adding);
        if (tiles * split > 4 * cores_) break;
      }
    }
  }
  return best;
}

double KernelModel::attention_time(const MatrixProduct& product, double rate) const {
  double best = infinity;
  for (const double height : query_tiles) {
    const double tiles = product.batch * pieces(product.rows, height);
    const double softmax = std::min(height, product.rows) * softmax_operations / vector_rate(DType::F32);
    const double step = std::max(((height * product.columns / rate) + softmax) * cores_,
                                 product.columns * product.column_width / core_bandwidth_);
    for (const double split : depth_splits) {
      const double waves = pieces(tiles * split, cores_);
      const double adding = split > 1 ? terms_.kernel_time : 0;
      best =
          std::min(best, (waves * product.depth / split * step) + ((waves - 1) * terms_.attention_tile_time) + adding);
    }
  }
  return best;
}

/// What the best schedule fetches if neither factor fits on chip: square tiles of sums, with both factors streamed.
double KernelModel::refetched_bytes(const MatrixProduct& product) const {
  const double rows = product.rows * product.depth * product.row_width / product.taps;
  const double columns = product.columns * product.depth * product.column_width;
  if (capacity_ == 0 || product.batch * (rows + columns) <= capacity_) return 0;
  const double side = std::sqrt(capacity_ / 4);
  const double tiled = (rows * pieces(product.columns, side)) + (columns * pieces(product.rows, side));
  const double held =
      std::min(columns + (rows * pieces(columns, capacity_)), rows + (columns * pieces(rows, capacity_)));
  return product.steps * product.batch * std::min(tiled, held);
}

/// With the activations moved `passes` times.
double KernelModel::memory_time(const KernelWork& work, double passes) const {
  const double passed = (work.passed_bytes * passes) + (work.external_bytes * (passes - 1));
  const double missed = capacity_ == 0 ? 1 : std::clamp((2 * work.bytes() / work.launches / capacity_) - 1, 0.0, 1.0);
  double fetched = 0;
  for (const MatrixProduct& product : work.products)
    fetched += work.kind == Kind::Attention ? 0 : refetched_bytes(product);
  const double cold = work.weight_bytes + work.external_bytes;
  const double bandwidth = roofline_.bytes_per_second() * terms_.bandwidth_share;
  return std::max(std::max(cold + (missed * passed), fetched) / bandwidth,
                  (cold + passed) / (core_bandwidth_ * cores_));
}

Forecast KernelModel::time_of(const KernelWork& work, Software software) const {
  if (work.launches == 0) return {};
  if (work.experts.table_bytes > 0) return time_of(routed_evenly(work), software);
  const bool is_eager = software == Software::Eager;
  double arithmetic = work.products.empty()
                          ? std::max((work.vector_ops + (work.factorisation_macs / terms_.factorisation_share)) /
                                         vector_rate(work.vector_type),
                                     (work.serial_ops * operation_latency_) + (work.serial_loads * load_latency_))
                          : 0;
  double starts = work.products.empty() ? work.launches * terms_.kernel_time : 0;
  double passes = 1;
  double unpacking = 1;
  for (const MatrixProduct& product : work.products) {
    if (work.kind == Kind::Attention) {
      arithmetic += product.steps * attention_time(product, product_rate(work));
      starts += product.steps * terms_.attention_time;
      continue;
    }
    starts += product.steps * terms_.kernel_time;
    if (is_direct(work, product)) {
      arithmetic += product.macs() / (vector_rate(work.product_type) * terms_.depthwise_share);
      continue;
    }
    arithmetic += product.steps * tiled_time(product, work) / (product.is_routed ? terms_.expert_share : 1);
    if (product.is_routed) starts += product.steps * terms_.expert_time;
    if (unpacks(work, product)) unpacking = 1 / terms_.unpack_share;
    // Each step of a recurrent layer has a second kernel for its gates.
    if (is_eager && work.kind == Kind::Recurrent && product.steps > work.launches)
      starts += product.steps * terms_.kernel_time;
    // Matrix units and a processor's vectors take their channels last, so a library transposes the images on both
    // sides.
    if (is_eager && work.kind == Kind::Convolution && (has_matrix_unit(work) || is_calibrated_))
      passes = terms_.layout_passes;
  }
  double slower = is_eager && work.kind == Kind::Reduction ? 1 / terms_.reduction_share : 1;
  if (work.kind == Kind::Scan) slower = 1 / (terms_.reduction_share * terms_.scan_share);
  const double memory = memory_time(work, 1) * slower;
  const double transposing =
      memory_time(work, passes) - memory_time(work, 1) + ((passes - 1) * work.launches * terms_.kernel_time);
  // Arithmetic and traffic overlap well unless they are about equal.
  const Seconds time(starts + (std::hypot(arithmetic, memory) * unpacking) + transposing);
  const bool is_in_tables = work.kind == Kind::Product || work.kind == Kind::Attention;
  const double spread = is_in_tables ? terms_.spread : terms_.other_spread;
  Forecast found = Forecast::around(time, work.serial_loads > 0 ? std::max(spread, serial_spread) : spread);
  if (work.biased_bytes > 0)
    found += time_of({.passed_bytes = 2 * work.biased_bytes, .launches = work.launches}, software);
  return found;
}

Forecast KernelModel::launching(double kernels) const {
  return Forecast::around(Seconds(kernels * terms_.launch_time), launch_spread);
}

}  // namespace solbound
