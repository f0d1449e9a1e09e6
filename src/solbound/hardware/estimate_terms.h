#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace solbound {

/// What good kernels reach on a device: the table `estimate` of its file. docs/estimates.md defines each. Times are in
/// seconds.
struct EstimateTerms {
  double kernel_time = 0;
  double launch_time = 0;
  double bandwidth_share = 0;
  double reduction_share = 0;
  double product_share = 0;
  double vector_share = 0;
  double narrow_share = 0;
  double tile_intensity = 0;
  double attention_share = 0;
  double attention_time = 0;
  double attention_tile_time = 0;
  double convolution_share = 0;
  double depthwise_share = 0;
  double layout_passes = 0;
  double spread = 0;
  double other_spread = 0;
  double link_share = 0;
  double collective_time = 0;
  double fused_collective_time = 0;
  /// A file may leave these out.
  double scan_share = 1;
  double factorisation_share = 0.5;
  double expert_time = 0;
  double expert_share = 1;
  double unpack_share = 1;
  std::optional<std::string> borrowed_from;
};

struct EstimateTerm {
  enum class Kind : std::uint8_t { Time, Share, Factor };
  std::string_view name;
  double EstimateTerms::* member;
  Kind kind;
  bool is_optional = false;
};
extern const std::array<EstimateTerm, 24> estimate_term_list;

}  // namespace solbound
