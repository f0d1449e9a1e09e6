#include "solbound/plan/serving/served_model.h"

#include <cmath>

#include "solbound/support/text.h"

namespace solbound {

double RequestMix::tokens_per_step() const {
  const auto most = static_cast<double>(draft + 1);
  return acceptance < 1 ? (1 - std::pow(acceptance, most)) / (1 - acceptance) : most;
}

void describe(Fields& field, const RequestMix& mix) {
  field("prompt_tokens", mix.prompt, "The mean prompt, with its prefix and its images");
  field("generated_tokens", mix.generate, "The mean answer");
  field("prefix_tokens", mix.prefix, "Those at the start of every prompt that are the same, and cached");
  field("spread", mix.spread, "Lengths lie evenly within this share of their means");
  field("chunk_tokens", mix.chunk, "The most tokens of prompts that a replica takes in one step");
  field("draft_tokens", mix.draft, "Those that are drafted in each step");
  field("tokens_per_step", mix.tokens_per_step(), "What a sequence gains in a step, in the mean");
  field("rounds", mix.rounds, "The requests that each client of a benchmark sends. Null for the steady state.");
  field("images", mix.images, "In each request");
}

BatchedPass::BatchedPass(const PassAtTwoBatches& given)
    : small(given.small.first_pass()),
      large(given.large.first_pass()),
      kernels(Phase{given.small.first_pass(), given.large.first_pass(), 2}),
      weight(given.weight) {
  if (!kernels.has_like_ends() || small.samples() >= large.samples()) {
    fail(
        "this model runs other kernels for {} sequences than for {}, so its steps do not follow from their batch; use "
        "analyze for one batch",
        small.samples(), large.samples());
  }
}

double BatchedPass::position(double batch) const {
  return (batch - static_cast<double>(small.samples())) / static_cast<double>(large.samples() - small.samples());
}

ServedModel::ServedModel(RequestMix requests, const PassAtTwoBatches& prompt,
                         const std::vector<PassAtTwoBatches>& steps, const std::vector<PassAtTwoBatches>& own,
                         const std::optional<PassAtTwoBatches>& images)
    : mix(requests), prefill(prompt), summary(summarise(prompt.small)), caveats(find_caveats(prompt.small)) {
  // The two batches are no part of the answer.
  summary.inputs.clear();
  summary.decode_steps = mix.generate - 1;
  for (const PassAtTwoBatches& each : steps) {
    decode.emplace_back(each);
    caveats.assume(find_caveats(each.small).assumptions);
  }
  for (const PassAtTwoBatches& each : own) own_decode.emplace_back(each);
  if (!images) return;
  try {
    encoder.emplace(*images);
  } catch (const InputError&) {
    fail("the encoder of images runs other kernels from one batch to another; give --encoder a plain one of its size");
  }
  caveats.opaque = join(std::move(caveats.opaque), find_caveats(images->small).opaque);
}

}  // namespace solbound
