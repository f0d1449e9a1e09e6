#include "solbound/plan/parallel/schemes.h"

namespace solbound {

const std::vector<SchemeRules>& schemes() {
  static const std::vector<SchemeRules> table{
      {.scheme = Scheme::Data, .name = "data", .splits_batch = true},
      {.scheme = Scheme::Tensor,
       .name = "tensor",
       .collectives = tensor_collectives,
       .assumptions = {{"Only products with weights exchange anything, and no device repeats another's work or cache."},
                       {"Every weight matrix is split. Whole copies of some, such as routers, can spare exchanges.",
                        true}}},
      {.scheme = Scheme::Pipeline,
       .name = "pipeline",
       .collectives = pipeline_collectives,
       .assumptions =
           {{"The stages take equal times, and yet are cut where the least crosses."},
            {"Only the batch and a language model's prompt are cut into microbatches, and stages do not interleave.",
             true}}},
      {.scheme = Scheme::Expert,
       .name = "expert",
       .splits_batch = true,
       .splits_experts = true,
       .collectives = expert_collectives,
       .assumptions = {{"Tokens pick experts on their own device as far as they can."}}},
  };
  return table;
}

std::span<const std::string_view> scheme_names() {
  static const auto names = [] {
    std::vector<std::string_view> all;
    for (const SchemeRules& rules : schemes()) all.push_back(rules.name);
    return all;
  }();
  return names;
}

}  // namespace solbound
