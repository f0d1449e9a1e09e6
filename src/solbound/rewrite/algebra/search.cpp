#include "solbound/rewrite/algebra/search.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <ranges>
#include <span>
#include <unordered_map>
#include <utility>

#include "solbound/einsum/product.h"
#include "solbound/einsum/sources.h"
#include "solbound/ir/degree.h"
#include "solbound/rewrite/algebra/samples.h"
#include "solbound/rewrite/draft.h"
#include "solbound/support/hash.h"
#include "solbound/support/interrupt.h"
#include "solbound/support/memo.h"

namespace solbound {
namespace {

/// How many sums and contractions in a row are looked through, and how many sets of tensors are tried for a result.
constexpr int deepest_chain = 3;
constexpr int most_attempts = 16;
/// A longer detour must save this much more than a shorter one.
constexpr double clear_gain = 1.01;

/// Some of the first tensors of a cone, a bit for each.
using TensorMask = std::uint64_t;
constexpr int most_opened = 63;

/// What equal layers share.
struct NestFacts {
  std::size_t hash;
  /// It assigns or sums, with no gather.
  bool is_plain;
  bool is_sum;
};

struct TensorFacts {
  std::span<const int> writers;
  std::span<const int> readers;
  std::span<const TensorId> operands;
  /// Of the statement that starts its next version.
  int overwritten_at = std::numeric_limits<int>::max();
  /// The operations that the results need of its writers.
  double cost = 0;
  std::size_t type_hash = 0;
  bool has_macs = false;
  /// Its writers assign or sum, outside any loop, with no gather.
  bool is_plain = false;
  bool is_sum = false;
  /// It is a sum, or takes a weight or a number in, or is linear in such a tensor; and it need not exist.
  bool may_be_skipped = false;
};

/// Gives each tensor its own run of `all`. `visit` names each item with its tensor, and is called twice.
template <class Visit>
void group_by_tensor(std::vector<TensorFacts>& facts, std::span<const int> TensorFacts::* list, std::vector<int>& all,
                     const Visit& visit) {
  std::vector<int> ends(facts.size() + 1);
  visit([&](TensorId tensor, int /*item*/) { ++ends[tensor + 1]; });
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  all.resize(ends.back());
  for (TensorId id = 0; id < length(facts); ++id)
    facts[id].*list = std::span(all).subspan(ends[id], ends[id + 1] - ends[id]);
  visit([&](TensorId tensor, int item) { all[ends[tensor]++] = item; });
}

class DetourSearch {
 public:
  DetourSearch(const Lifted& lifted, const Program& program, Checking checking, Folding folding, KnownSavings& savings)
      : program_(program),
        statements_(program.statements),
        checking_(checking),
        savings_(savings),
        facts_(program.tensors.size()),
        is_fixed_(facts_.size()),
        place_in_cone_(facts_.size(), none) {
    note_statements();
    for (const Einsum& einsum : lifted.graph.einsums) {
      TensorFacts& facts = facts_[lifted.program->statements[einsum.statement].tensors[0]];
      facts.cost += einsum.macs.real() + einsum.vector_ops.real();
      facts.has_macs |= einsum.macs.value > 0;
    }
    const bool trains = is_training(program_);
    std::vector<bool> is_result(facts_.size());
    for (const Result& result : program_.all_results()) is_result[result.tensor] = true;
    for (TensorId id = 0; id < length(facts_); ++id)
      is_fixed_[id] = facts_[id].writers.empty() && !trains && is_fixed_weight(id);
    const std::vector<TensorId> precomputed =
        folding == Folding::Precomputed ? foldable_precomputed(lifted.graph) : std::vector<TensorId>();
    for (const TensorId id : precomputed) is_fixed_[id] = true;
    for (int k = 0; k < length(statements_); ++k) {
      if (!statements_[k].nest || facts_[target(k)].writers.back() != k) continue;
      classify(target(k), is_result[target(k)]);
      order_.push_back(target(k));
    }
    const auto is_usual = [&](TensorId id) { return is_made_from_fixed(id); };
    if (folding == Folding::Precomputed && std::ranges::all_of(precomputed, is_usual)) order_.clear();
  }

  std::vector<Detour> run() {
    for (;;) {
      keep_what_others_read();
      std::vector<Detour> chosen = choose();
      // A tensor that a remaining statement reads is made anyway, so the search starts again without it.
      std::vector<bool> is_replaced(facts_.size());
      std::vector<bool> is_needed(facts_.size());
      for (const Detour& detour : chosen) {
        is_replaced[detour.result] = true;
        for (const TensorId tensor : detour.skipped) is_replaced[tensor] = true;
        for (const Statement& statement : detour.statements) {
          for (const TensorId tensor : statement.tensors | std::views::drop(1)) {
            if (tensor < length(facts_)) is_needed[tensor] = true;
          }
        }
      }
      bool is_settled = true;
      for (const Detour& detour : chosen) {
        for (const TensorId tensor : detour.skipped) {
          const auto stays = [&](int reader) { return !is_replaced[target(reader)]; };
          if (!is_needed[tensor] && std::ranges::none_of(facts_[tensor].readers, stays)) continue;
          facts_[tensor].may_be_skipped = is_settled = false;
        }
      }
      if (is_settled) return chosen;
    }
  }

 private:
  TensorId target(int statement) const { return statements_[statement].tensors[0]; }

  void note_statements() {
    const auto each_slot = [&](const auto& visit) {
      for (int k = 0; k < length(statements_); ++k) {
        const Statement& statement = statements_[k];
        const std::span<const TensorId> tensors(statement.tensors);
        visit(k, tensors.first(statement.outputs()), tensors.subspan(statement.outputs()));
      }
    };
    group_by_tensor(facts_, &TensorFacts::writers, writers_, [&](const auto& add) {
      each_slot([&](int position, auto written, auto /*read*/) {
        for (const TensorId tensor : written) add(tensor, position);
      });
    });
    group_by_tensor(facts_, &TensorFacts::readers, readers_, [&](const auto& add) {
      each_slot([&](int position, auto /*written*/, auto read) {
        for (const TensorId tensor : read) add(tensor, position);
      });
    });
    group_by_tensor(facts_, &TensorFacts::operands, operands_, [&](const auto& add) {
      each_slot([&](int /*position*/, auto written, auto read) {
        for (const TensorId tensor : written) {
          for (const TensorId operand : read) add(tensor, operand);
        }
      });
    });
    for (const Statement& statement : statements_)
      nest_facts_.push_back(statement.nest ? &facts_of(*statement.nest) : nullptr);
    for (TensorId id = 0; id < length(facts_); ++id) {
      TensorFacts& facts = facts_[id];
      facts.type_hash = program_.type(id).hash();
      if (facts.writers.empty()) continue;
      const TensorId base = program_.tensors[id].updates;
      facts.is_plain = base == none && std::ranges::all_of(facts.writers, [&](int writer) { return is_plain(writer); });
      if (base != none) facts_[base].overwritten_at = std::min(facts_[base].overwritten_at, facts.writers[0]);
    }
  }

  const NestFacts& facts_of(const Nest& nest) {
    return by_nest_.get(Key() << &nest, [&] {
      const bool is_plain = nest.combine <= Combine::Sum && nest.scan_axis() < 0 && !nest.has_indirection();
      return NestFacts{nest.hash(), is_plain, (nest.reduction_axes() & nest.long_axes()) != 0};
    });
  }

  bool is_plain(int statement) const {
    return nest_facts_[statement] != nullptr && nest_facts_[statement]->is_plain && statements_[statement].loop == none;
  }

  /// Of a statement's body, in the tensors that `counts` accepts.
  template <class Counts>
  int degree(int position, const Counts& counts) const {
    const Statement& statement = statements_[position];
    return degree_in(statement.nest->body, [&](int slot) { return counts(statement.tensors[slot]); });
  }

  bool is_overwritten(TensorId id) const { return facts_[id].overwritten_at < length(statements_); }

  /// A quantised or sparse weight would not stay so. State counts if it is a vector, as a norm's statistics are; a
  /// larger one may be a cache.
  bool is_fixed_weight(TensorId id) const {
    const TensorType& type = program_.type(id);
    const auto long_axes = std::ranges::count_if(type.extents, [](const Index& each) { return each.constant() > 1; });
    const Role role = program_.tensors[id].role;
    return (role == Role::Weight || (role == Role::State && long_axes <= 1)) && !is_overwritten(id) &&
           type.dtype >= DType::F16 && !type.scales && !type.is_sparse && !program_.tensors[id].contents;
  }

  /// Weights may come by ways that the search does not follow, such as the solve of an orthogonal adapter.
  std::vector<TensorId> foldable_precomputed(const EinsumGraph& graph) const {
    std::vector<bool> is_unfoldable(facts_.size());
    for (TensorId id = 0; id < length(facts_); ++id)
      is_unfoldable[id] = program_.tensors[id].is_external() && !is_fixed_[id] && bits(program_.type(id).dtype) < 32;
    is_unfoldable = dependents(program_, std::move(is_unfoldable));
    const std::vector<Source> sources = find_sources(program_);
    std::vector<TensorId> found;
    for (TensorId id = 0; id < std::min(length(facts_), length(graph.is_precomputed)); ++id) {
      if (graph.is_precomputed[id] && sources[id] == Source::Weights && !is_unfoldable[id] && !is_overwritten(id) &&
          !is_fixed_[id])
        found.push_back(id);
    }
    return found;
  }

  /// What is made from positions alone is not, as it differs from one token to the next.
  bool is_made_from_fixed(TensorId id) const {
    const TensorFacts& facts = facts_[id];
    return facts.is_plain && !facts.operands.empty() && !is_overwritten(id) &&
           std::ranges::all_of(facts.operands, [&](TensorId operand) { return is_fixed_[operand]; });
  }

  void classify(TensorId id, bool is_result) {
    TensorFacts& facts = facts_[id];
    facts.is_plain &= program_.type(id).dtype >= DType::F16 && std::ranges::count(program_.type(id).extents, 0) == 0;
    if (!facts.is_plain) return;
    const auto is_data = [&](TensorId tensor) { return !is_fixed_[tensor]; };
    if (is_made_from_fixed(id)) is_fixed_[id] = true;
    bool has_gain = std::ranges::any_of(
        facts.operands, [&](TensorId operand) { return is_fixed_[operand] || facts_[operand].may_be_skipped; });
    for (const int writer : facts.writers) {
      facts.is_sum |= nest_facts_[writer]->is_sum;
      has_gain |= is_operation(statements_[writer].nest->body.op()) && facts.operands.size() == 1;
    }
    const auto is_polynomial = [&](int writer) { return degree(writer, is_data) <= 3; };
    const auto is_linear = [&](int reader) {
      return is_plain(reader) && degree(reader, [&](TensorId tensor) { return tensor == id; }) == 1;
    };
    facts.may_be_skipped = !is_fixed_[id] && !is_result && !is_overwritten(id) && (facts.is_sum || has_gain) &&
                           std::ranges::all_of(facts.writers, is_polynomial) &&
                           std::ranges::all_of(facts.readers, is_linear);
  }

  /// A sum, or the end of a chain of scales and shifts.
  bool may_be_result(TensorId id) const {
    const TensorFacts& facts = facts_[id];
    if (!facts.is_plain || is_fixed_[id] || facts.writers.size() != 1) return false;
    if (std::ranges::none_of(facts.operands, [&](TensorId each) { return facts_[each].may_be_skipped; })) return false;
    const auto is_free = [&](TensorId each) { return is_fixed_[each] || facts_[each].may_be_skipped; };
    const int writer = facts.writers[0];
    return facts.is_sum ||
           (std::ranges::all_of(facts.operands, is_free) && is_operation(statements_[writer].nest->body.op()) &&
            degree(writer, [&](TensorId each) { return !is_fixed_[each]; }) == 1);
  }

  /// A tensor is made anyway if a statement reads it that no detour could replace. In a residual stream, most are.
  void keep_what_others_read() {
    const auto stays = [&](int reader) {
      return !facts_[target(reader)].may_be_skipped && !may_be_result(target(reader));
    };
    for (bool goes_on = true; std::exchange(goes_on, false);) {
      for (const TensorId id : order_ | std::views::reverse) {
        if (!facts_[id].may_be_skipped || std::ranges::none_of(facts_[id].readers, stays)) continue;
        facts_[id].may_be_skipped = false;
        goes_on = true;
      }
    }
  }

  /// The best detours that do not get in each other's way. Those of a sum go before those that only add a scale.
  std::vector<Detour> choose() {
    std::vector<Detour> found;
    for (const TensorId id : order_) {
      if (!may_be_result(id)) continue;
      if (std::optional<Detour> detour = recall(id)) found.push_back(*std::move(detour));
    }
    std::ranges::stable_sort(found, std::greater(), [&](const Detour& detour) {
      const TensorFacts& facts = facts_[detour.result];
      return facts.is_sum || facts.operands.size() > 1 ? detour.saving : detour.saving / clear_gain;
    });
    std::vector<bool> is_taken(facts_.size());
    std::vector<bool> is_skipped(facts_.size());
    std::erase_if(found, [&](const Detour& detour) {
      if (is_skipped[detour.result] ||
          std::ranges::any_of(detour.skipped, [&](TensorId each) { return is_taken[each]; }))
        return true;
      is_taken[detour.result] = true;
      for (const TensorId tensor : detour.skipped) is_skipped[tensor] = true;
      return false;
    });
    return found;
  }

  /// What is seen from one result: its tensors in order, and a hash of everything about them.
  struct Cone {
    std::vector<TensorId> tensors;
    /// Those whose writers it holds. The first is the result.
    TensorMask opened = 0;
    std::size_t hash = 0;

    int place(TensorId id) const { return static_cast<int>(std::ranges::find(tensors, id) - tensors.begin()); }
    bool has(TensorMask mask, TensorId id) const { return place(id) < most_opened && (mask & bit(place(id))) != 0; }
  };

  /// A detour, with the tensors of the cone that it was found in.
  struct Found {
    std::vector<TensorId> tensors;
    std::optional<Detour> detour;
  };

  template <class Opens>
  void walk(TensorId id, int depth, const Opens& may_open, Cone& cone) {
    const bool is_new = place_in_cone_[id] == none;
    if (is_new) place_in_cone_[id] = length(cone.tensors);
    cone.hash = mix(cone.hash, place_in_cone_[id]);
    if (!is_new) return;
    cone.tensors.push_back(id);
    const TensorFacts& facts = facts_[id];
    const bool opens = cone.tensors.size() == 1 || (length(cone.tensors) <= most_opened && may_open(id, depth));
    cone.hash = mix(mix(cone.hash, facts.type_hash), (is_fixed_[id] ? 2 : 0) + (opens ? 1 : 0));
    if (!opens) return;
    cone.opened |= bit(place_in_cone_[id]);
    cone.hash = mix(cone.hash, static_cast<std::uint64_t>(facts.cost));
    for (const int writer : facts.writers) cone.hash = mix(cone.hash, nest_facts_[writer]->hash);
    for (const TensorId operand : facts.operands) walk(operand, depth + (facts.is_sum ? 1 : 0), may_open, cone);
  }

  template <class Opens>
  Cone cone_of(TensorId result, const Opens& may_open) {
    Cone cone;
    walk(result, 0, may_open, cone);
    for (const TensorId tensor : cone.tensors) place_in_cone_[tensor] = none;
    return cone;
  }

  /// The same detour in an equal cone, if there is one.
  std::optional<Detour> moved_to(const Cone& cone, const Found& found) const {
    if (!found.detour) return std::nullopt;
    const auto move = [&](TensorId& id) {
      if (id < length(facts_)) id = cone.tensors[std::ranges::find(found.tensors, id) - found.tensors.begin()];
    };
    Detour detour = *found.detour;
    move(detour.result);
    for (TensorId tensor : std::exchange(detour.skipped, {})) {
      move(tensor);
      detour.skipped.insert(tensor);
    }
    std::ranges::for_each(detour.first_pair, move);
    for (Statement& statement : detour.statements) std::ranges::for_each(statement.tensors, move);
    return detour;
  }

  /// Searches and checks once for all equal layers.
  std::optional<Detour> recall(TensorId result) {
    check_interrupt();
    const auto is_lost = [&](TensorId operand) { return facts_[operand].overwritten_at < facts_[result].writers[0]; };
    const Cone cone = cone_of(result, [&](TensorId id, int depth) {
      return facts_[id].may_be_skipped && depth < deepest_chain && std::ranges::none_of(facts_[id].operands, is_lost);
    });
    auto [entry, is_new] = searched_.try_emplace(cone.hash);
    if (is_new) entry->second = {cone.tensors, best_detour(cone)};
    return moved_to(cone, entry->second);
  }

  /// Adds a tensor and those that it is a copy, a scale or a shift of, and the first sums behind them if asked.
  TensorMask extended(TensorMask skipped, TensorId id, bool takes_sums, const Cone& cone) const {
    if (!cone.has(cone.opened & ~skipped, id) || (facts_[id].is_sum && !takes_sums)) return skipped;
    skipped |= bit(cone.place(id));
    if (facts_[id].is_sum) return skipped;
    for (const TensorId operand : facts_[id].operands) skipped = extended(skipped, operand, takes_sums, cone);
    return skipped;
  }

  std::optional<Detour> best_detour(const Cone& cone) {
    std::optional<Detour> best;
    // Each has the result and the tensors to skip.
    std::vector<TensorMask> attempts{bit(0)};
    for (int k = 0; k < std::min(length(attempts), most_attempts); ++k) {
      const TensorMask replaced = attempts[k];
      if (k > 0) {
        const Cone own = cone_of(cone.tensors[0], [&](TensorId id, int /*depth*/) { return cone.has(replaced, id); });
        if (std::optional<Detour> detour = recall_attempt(own, best ? best->saving * clear_gain : 0))
          best = std::move(detour);
      }
      for (TensorMask left = replaced; left != 0 && length(attempts) < most_attempts; left &= left - 1) {
        for (const TensorId operand : facts_[cone.tensors[std::countr_zero(left)]].operands) {
          for (const bool takes_sums : {false, true}) {
            const TensorMask more = extended(replaced, operand, takes_sums, cone);
            if (std::ranges::count(attempts, more) == 0) attempts.push_back(more);
          }
        }
      }
    }
    if (!best) return std::nullopt;
    best->pattern = cone.hash;
    if (checking_ == Checking::Skip) return best;
    best->samples = check(*best);
    return best->samples > 0 ? best : std::nullopt;
  }

  /// The detour that skips all that a cone has opened. Results with other cones share it, and so does a search that
  /// starts again.
  std::optional<Detour> recall_attempt(const Cone& cone, double to_beat) {
    std::vector<TensorId> replaced;
    std::size_t hash = cone.hash;
    for (TensorMask left = cone.opened; left != 0; left &= left - 1) {
      const TensorFacts& facts = facts_[replaced.emplace_back(cone.tensors[std::countr_zero(left)])];
      hash = mix(hash, (facts.has_macs ? 2 : 0) + (facts.is_sum ? 1 : 0));
    }
    double& most_saved = savings_.try_emplace(hash, infinity).first->second;
    if (most_saved <= to_beat) return std::nullopt;
    Found& found = attempted_[hash];
    if (!found.detour) found = {cone.tensors, attempt(replaced[0], {replaced.begin() + 1, replaced.end()}, to_beat)};
    most_saved = found.detour ? found.detour->saving : to_beat;
    return moved_to(cone, found);
  }

  const std::vector<Nest>& writers_of(TensorId id) {
    auto [entry, is_new] = definitions_.try_emplace(id);
    for (int k = 0; is_new && k < length(facts_[id].writers); ++k)
      entry->second.push_back(editable_nest(statements_[facts_[id].writers[k]]));
    return entry->second;
  }

  /// Nothing unless it saves more than `to_beat`.
  std::optional<Detour> attempt(TensorId result, const std::set<TensorId>& skipped, double to_beat) {
    double cost = 0;
    int contractions = 0;
    int sums = 0;
    bool has_weights = false;
    DType dtype = DType::F64;
    for (const TensorId id : join({result}, std::vector(skipped.begin(), skipped.end()))) {
      cost += facts_[id].cost;
      contractions += facts_[id].has_macs ? 1 : 0;
      sums += facts_[id].is_sum && !facts_[id].has_macs ? 1 : 0;
      has_weights |= std::ranges::any_of(facts_[id].operands, [&](TensorId operand) { return is_fixed_[operand]; });
      dtype = std::min(dtype, program_.type(id).dtype);
    }
    // A lone contraction gains by a weight that takes a factor in. Any other change must be worth the trouble.
    const bool is_lone = sums == 0 && contractions == 1;
    const double limit = std::min(cost - to_beat, is_lone ? cost : 0.9 * cost);
    if ((contractions == 0 && !facts_[result].is_sum) || (is_lone && !has_weights) || limit <= 0) return std::nullopt;
    Definitions definitions;
    for (const TensorId id : skipped) definitions[id] = writers_of(id);
    auto terms = multiplied_out(writers_of(result)[0], definitions, program_);
    auto order = terms ? cheapest_order(*std::move(terms), result,
                                        {program_, is_fixed_, dtype, contractions > 0, limit}, term_costs_)
                       : std::nullopt;
    if (!order) return std::nullopt;

    ShortcutKind kind = ShortcutKind::FoldedWeights;
    if (sums > 0) kind = ShortcutKind::MovedSum;
    if (sums == 0 && contractions > 1 && !order->merges_weights) kind = ShortcutKind::ContractionOrder;
    const auto is_weight = [](const MadeTensor& made) { return made.is_fixed && volume(made.shape) > 1; };
    if (is_lone && std::ranges::none_of(order->made, is_weight)) return std::nullopt;
    Detour detour{kind,
                  result,
                  skipped,
                  std::move(order->made),
                  {},
                  std::move(order->first_pair),
                  order->merges_weights,
                  cost - order->cost};
    for (const Nest& line : order->lines) detour.statements.push_back(with_nest({}, line));
    return detour;
  }

  int check(const Detour& detour) {
    std::vector<Nest> original = writers_of(detour.result);
    for (const TensorId id : detour.skipped) original = join(std::move(original), writers_of(id));
    std::vector<Nest> replacement;
    replacement.reserve(detour.statements.size());
    for (const Statement& statement : detour.statements) replacement.push_back(editable_nest(statement));
    return agreeing_samples(original, replacement, detour.result, [&](TensorId id) {
      return id < length(facts_) ? program_.type(id).shape() : detour.made[id - length(facts_)].shape;
    });
  }

  const Program& program_;
  const std::vector<Statement>& statements_;
  Checking checking_;
  KnownSavings& savings_;
  std::vector<TensorFacts> facts_;
  // What the lists in `facts_` are parts of.
  std::vector<int> writers_;
  std::vector<int> readers_;
  std::vector<TensorId> operands_;
  Memo<NestFacts> by_nest_;
  /// By statement. Null for a call.
  std::vector<const NestFacts*> nest_facts_;
  std::vector<bool> is_fixed_;
  /// The tensors that nests write, as they are finished.
  std::vector<TensorId> order_;
  /// By tensor, during a walk.
  std::vector<int> place_in_cone_;
  std::unordered_map<TensorId, std::vector<Nest>> definitions_;
  TermCosts term_costs_;
  // By the hash of a cone.
  std::unordered_map<std::size_t, Found> searched_;
  std::unordered_map<std::size_t, Found> attempted_;
};

}  // namespace

std::vector<Detour> find_detours(const Lifted& lifted, const Program& program, Checking checking, Folding folding,
                                 KnownSavings& savings) {
  return DetourSearch(lifted, program, checking, folding, savings).run();
}

}  // namespace solbound
