#include "solbound/hardware/estimate_terms.h"

namespace solbound {

using Kind = EstimateTerm::Kind;
const std::array<EstimateTerm, 24> estimate_term_list{{
    {"kernel_time", &EstimateTerms::kernel_time, Kind::Time},
    {"launch_time", &EstimateTerms::launch_time, Kind::Time},
    {"bandwidth_share", &EstimateTerms::bandwidth_share, Kind::Share},
    {"reduction_share", &EstimateTerms::reduction_share, Kind::Share},
    {"product_share", &EstimateTerms::product_share, Kind::Share},
    {"vector_share", &EstimateTerms::vector_share, Kind::Share},
    {"narrow_share", &EstimateTerms::narrow_share, Kind::Share},
    {"tile_intensity", &EstimateTerms::tile_intensity, Kind::Factor},
    {"attention_share", &EstimateTerms::attention_share, Kind::Share},
    {"attention_time", &EstimateTerms::attention_time, Kind::Time},
    {"attention_tile_time", &EstimateTerms::attention_tile_time, Kind::Time},
    {"convolution_share", &EstimateTerms::convolution_share, Kind::Share},
    {"depthwise_share", &EstimateTerms::depthwise_share, Kind::Share},
    {"layout_passes", &EstimateTerms::layout_passes, Kind::Factor},
    {"spread", &EstimateTerms::spread, Kind::Factor},
    {"other_spread", &EstimateTerms::other_spread, Kind::Factor},
    {"link_share", &EstimateTerms::link_share, Kind::Share},
    {"collective_time", &EstimateTerms::collective_time, Kind::Time},
    {"fused_collective_time", &EstimateTerms::fused_collective_time, Kind::Time},
    {"scan_share", &EstimateTerms::scan_share, Kind::Share, true},
    {"factorisation_share", &EstimateTerms::factorisation_share, Kind::Share, true},
    {"expert_time", &EstimateTerms::expert_time, Kind::Time, true},
    {"expert_share", &EstimateTerms::expert_share, Kind::Share, true},
    {"unpack_share", &EstimateTerms::unpack_share, Kind::Share, true},
}};

}  // namespace solbound
