#pragma once

#include <algorithm>
#include <deque>
#include <optional>
#include <vector>

#include "solbound/estimate/estimate.h"
#include "solbound/parallel/share.h"

namespace solbound {

/// The requests that a server gets, and how it schedules them.
struct RequestMix {
  /// Means. The prompt includes the prefix and the tokens of images.
  Int prompt = 1;
  Int generate = 1;
  /// Tokens at the start of every prompt that are the same, and cached.
  Int prefix = 0;
  /// Lengths lie evenly within this share of their means, on either side.
  double spread = 0;
  /// The most tokens of prompts that a replica takes in one step.
  Int chunk = 1;
  /// Tokens that are drafted in each step, the chance that each is accepted, and the share of a step that each takes.
  Int draft = 0;
  double acceptance = 0;
  double draft_cost = 0;
  Int images = 0;
  /// Whether the model's weights include those of the encoder of images.
  bool holds_encoder = false;
  /// Of a benchmark whose clients all start at once, the requests that each sends.
  std::optional<Int> rounds;

  /// The tokens of a prompt that are computed, the chunks that they take, and the prompts that a chunk holds or starts.
  Int fresh_tokens() const { return prompt - prefix; }
  Int chunks() const { return ceil_div(fresh_tokens(), chunk); }
  Int prompts_in_chunk() const { return std::max<Int>(chunk / fresh_tokens(), 1); }
  /// Of one sequence, in the mean.
  double tokens_per_step() const;
  /// The first token comes from the prompt's last step.
  double decode_steps() const { return static_cast<double>(generate - 1) / tokens_per_step(); }
};
void describe(Fields& field, const RequestMix& mix);

/// One pass at two batches, from which it follows at any other.
struct PassAtTwoBatches {
  Workload small;
  Workload large;
  /// Its share of the decode steps.
  double weight = 1;
};

class BatchedPass {
 public:
  explicit BatchedPass(const PassAtTwoBatches& given);

  /// Where a batch lies, with 0 for the small one and 1 for the large one.
  double position(double batch) const;

  ShareablePass small;
  ShareablePass large;
  PhaseKernels kernels;
  double weight;
};

/// A language model as a server runs it, on any device.
struct ServedModel {
  /// `steps` cover an answer, each where the costs go evenly. `own` are as `own_decode`, or empty if they are the same.
  /// `images` is the encoder of a request's images.
  ServedModel(RequestMix requests, const PassAtTwoBatches& prompt, const std::vector<PassAtTwoBatches>& steps,
              const std::vector<PassAtTwoBatches>& own, const std::optional<PassAtTwoBatches>& images);

  RequestMix mix;
  BatchedPass prefill;
  std::deque<BatchedPass> decode;
  /// The steps with no more cache than a sequence surely has to itself, in the mean: without the prefix, and at the
  /// lengths that leave a window emptiest. Floors rest on these.
  std::deque<BatchedPass> own_decode;
  std::optional<BatchedPass> encoder;
  WorkloadSummary summary;
  Caveats caveats;
};

}  // namespace solbound
