// Paged and variable-length attention, as plain attention on groups of requests with equal lengths.
#include "solbound/diagnose/recorded/engine_call.h"
#include "solbound/support/text.h"
#include "solbound/trace/serving.h"

namespace solbound::recorded {
namespace {

struct Heads {
  Int tokens = 0;
  Int of_queries = 0;
  Int of_keys = 1;
  Int key_width = 0;
  Int value_width = 0;
};

Heads find_heads(const EngineCall& engine) {
  const Shape& query = engine.shape("q", 2);
  Heads heads{.tokens = query.size() == 4 ? query[0] * query[1] : query[0]};
  heads.key_width = heads.value_width = query.size() > 2 ? query.back() : engine.shape("k", 3).back();
  heads.of_queries = volume(query) / heads.tokens / heads.key_width;
  if (engine.has("latent")) {
    // Either order has at least these products, and a latent row is at least as wide as one head's key and value.
    heads.value_width = volume(engine.shape("out")) / heads.tokens / std::max<Int>(heads.of_queries, 1);
  } else {
    heads.of_keys = engine.integer("kv_heads").value_or(engine.shape("k", 3).rbegin()[1]);
    if (engine.has("v")) heads.value_width = engine.shape("v").back();
  }
  if (heads.of_keys < 1 || heads.of_queries < 1 || heads.of_queries % heads.of_keys != 0)
    fail("the heads of its keys do not divide those of its queries");
  return heads;
}

/// Sequences that lie one after the other. Equal ones have the fewest pairs.
std::vector<RequestGroup> packed_groups(const EngineCall& engine, Int tokens) {
  const Shape& keys = engine.shape("k", 3);
  if (!engine.has("starts") && keys.size() == 4) return {{keys[0], tokens / keys[0], keys[1]}};
  const Int count = volume(engine.shape("starts")) - 1;
  if (count < 1 || count > tokens || volume(part(keys, 0, length(keys) - 2)) != tokens) return {};
  if (count > 1 && engine.integer("longest") != (tokens + count - 1) / count)
    engine.call.doubts.insert(Doubt::NoLengths);
  return {{count, tokens / count, tokens / count}};
}

std::vector<RequestGroup> annotated_groups(const EngineCall& engine, Int tokens) {
  std::optional<ServingStep> step = parse_serving_step(engine.call.step);
  if (!step) return {};
  // An engine may call one operator for each phase, and pads the rows for a graph.
  if (tokens < step->tokens() && tokens == step->generation.queries) step->context = {};
  if (tokens < step->tokens() && tokens == step->context.queries) step->generation = {};
  if (tokens < step->tokens()) return {};
  if (!step->states_keys()) engine.call.doubts.insert(Doubt::NoLengths);
  return join(request_groups(step->context), request_groups(step->generation));
}

DType key_type(const EngineCall& engine) {
  if (!engine.schema.has_option("new_rows")) return cache_type(engine.dtype("k"));
  return engine.call.evidence.narrow_type.value_or(DType::F8E4M3);
}

}  // namespace

void apply_engine_attention(const EngineCall& engine) {
  RecordedCall& call = engine.call;
  const Heads heads = find_heads(engine);
  const bool is_paged = engine.schema.has_option("paged") || engine.has("pages");
  std::vector<RequestGroup> groups =
      is_paged ? annotated_groups(engine, heads.tokens) : packed_groups(engine, heads.tokens);
  // A window counts the keys before the query's own, and is negative if there is none.
  const std::optional<Int> window = engine.integer("window");
  if (groups.empty() || (!window && call.evidence.has_window)) {
    groups = {{heads.tokens, 1, 1}};
    call.doubts.insert(Doubt::NoLengths);
  }
  call.doubts.insert(Doubt::Lengths);
  const bool is_causal = engine.number("causal").value_or(1) != 0;
  for (auto [count, queries, keys] : groups) {
    if (is_paged && count > 1 && window.value_or(-1) >= 0 && keys > queries) {
      // One request may have all the cached keys, and the window then hides most of them.
      keys = queries;
      call.doubts.insert(Doubt::NoLengths);
    }
    if (is_causal) queries = std::min(queries, keys);
    const Arguments arguments{
        {"query", engine.input("q", {count, heads.of_queries, queries, heads.key_width})},
        {"key", engine.input("k", key_type(engine), {count, heads.of_keys, keys, heads.key_width})},
        {"value", engine.input("v", key_type(engine), {count, heads.of_keys, keys, heads.value_width})},
        {"is_causal", {is_causal || window.value_or(-1) >= 0}},
        {"window", {std::max<Int>(window.value_or(-1), -1) + 1}}};
    call.graph.keep(call.graph.value("engine.attention", arguments));
  }
}

}  // namespace solbound::recorded
