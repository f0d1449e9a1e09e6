#pragma once

#include <cstdint>

#include "solbound/bounds/roofline.h"
#include "solbound/estimate/kernel_work.h"
#include "solbound/hardware/estimate_terms.h"

namespace solbound {

/// One library kernel for each operator, or fused and launched as a graph.
enum class Software : std::uint8_t { Eager, Tuned };

/// A likely time, and a range around it.
struct Forecast {
  Seconds time{};
  Seconds low{};
  Seconds high{};

  /// From `spread` times less to as many times more.
  static Forecast around(Seconds time, double spread) { return {time, time / spread, time * spread}; }
  Forecast& operator+=(const Forecast& other);
  friend Forecast operator*(const Forecast& one, double times) {
    return {one.time * times, one.low * times, one.high * times};
  }
};
/// Of two things that overlap.
Forecast longer_of(const Forecast& a, const Forecast& b);
void describe(Fields& field, const Forecast& forecast);

/// The time of a kernel on a device with terms for estimates. docs/estimates.md has the model.
class KernelModel {
 public:
  KernelModel(const Device& device, Fp32Policy policy);

  /// On the device, for all its launches.
  Forecast time_of(const KernelWork& work, Software software) const;
  /// The host's time to launch eager kernels.
  Forecast launching(double kernels) const;
  const EstimateTerms& terms() const { return terms_; }

 private:
  bool has_matrix_unit(const KernelWork& work) const;
  bool is_narrow(const KernelWork& work) const;
  bool unpacks(const KernelWork& work, const MatrixProduct& product) const;
  double product_rate(const KernelWork& work) const;
  double vector_rate(DType dtype) const;
  bool is_direct(const KernelWork& work, const MatrixProduct& product) const;
  double tiled_time(const MatrixProduct& product, const KernelWork& work) const;
  double attention_time(const MatrixProduct& product, double rate) const;
  double refetched_bytes(const MatrixProduct& product) const;
  double memory_time(const KernelWork& work, double passes) const;

  EstimateTerms terms_;
  Roofline roofline_;
  double cores_;
  double operation_latency_;
  double load_latency_;
  bool is_calibrated_;
  bool has_fp4_;
  /// Of the largest cache. Zero if none is stated.
  double capacity_ = 0;
  /// Bytes a second from that cache to one core.
  double core_bandwidth_;
};

}  // namespace solbound
