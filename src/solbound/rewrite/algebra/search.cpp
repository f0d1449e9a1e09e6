#include "solbound/rewrite/algebra/search.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "solbound/einsum/product.h"
#include "solbound/einsum/sources.h"
#include "solbound/ir/degree.h"
#include "solbound/rewrite/algebra/samples.h"
#include "solbound/support/hash.h"
#include "solbound/support/interrupt.h"

namespace solbound {
namespace {

/// How many sums and contractions in a row are looked through, and how many sets of tensors are tried for a result.
constexpr int deepest_chain = 3;
constexpr int most_attempts = 16;
/// A longer detour must save this much more than a shorter one.
constexpr double clear_gain = 1.01;

struct TensorFacts {
  std::vector<int> writers;
  std::vector<int> readers;
  std::vector<TensorId> operands;
  /// Of the statement that starts its next version.
  int overwritten_at = std::numeric_limits<int>::max();
  /// The operations that the results need of its writers.
  double cost = 0;
  bool has_macs = false;
  /// Its writers assign or sum, outside any loop, with no gather.
  bool is_plain = false;
  bool is_sum = false;
  /// It is a sum, or takes a weight or a number in, or is linear in such a tensor; and it need not exist.
  bool may_be_skipped = false;
};

class DetourSearch {
 public:
  DetourSearch(const Lifted& lifted, const Draft& draft, Checking checking)
      : draft_(draft),
        program_(draft.program),
        checking_(checking),
        facts_(program_.tensors.size()),
        is_fixed_(facts_.size()) {
    for (int k = 0; k < length(draft.lines); ++k) note_line(k);
    for (const Einsum& einsum : lifted.graph.einsums) {
      TensorFacts& facts = facts_[lifted.program->statements[einsum.statement].tensors[0]];
      facts.cost += einsum.macs.real() + einsum.vector_ops.real();
      facts.has_macs |= einsum.macs.value > 0;
    }
    const bool trains = is_training(program_);
    std::vector<bool> is_result(facts_.size());
    for (const Result& result : program_.all_results()) is_result[result.tensor] = true;
    std::vector<bool> is_unfoldable(facts_.size());
    for (TensorId id = 0; id < length(facts_); ++id) {
      is_fixed_[id] = facts_[id].writers.empty() && !trains && is_fixed_weight(id);
      is_unfoldable[id] = program_.tensors[id].is_external() && !is_fixed_[id] && bits(program_.type(id).dtype) < 32;
    }
    // Weights may come by ways that the search does not follow, such as the solve of an orthogonal adapter.
    is_unfoldable = dependents(program_, std::move(is_unfoldable));
    const std::vector<Source> sources = find_sources(program_);
    for (TensorId id = 0; id < length(lifted.graph.is_precomputed) && checking == Checking::Skip; ++id) {
      if (lifted.graph.is_precomputed[id] && sources[id] == Source::Weights && !is_unfoldable[id] &&
          !is_overwritten(id))
        is_fixed_[id] = true;
    }
    for (int k = 0; k < length(draft.lines); ++k) {
      const DraftLine& line = draft.lines[k];
      if (!line.is_nest() || facts_[line.target()].writers.back() != k) continue;
      classify(line.target(), is_result[line.target()]);
      order_.push_back(line.target());
    }
  }

  std::vector<Detour> run() {
    for (;;) {
      keep_what_others_read();
      std::vector<Detour> chosen = choose();
      // A tensor that a remaining statement reads is made anyway, so the search starts again without it.
      std::set<TensorId> replaced;
      for (const Detour& detour : chosen) {
        replaced.insert(detour.result);
        replaced.insert(detour.skipped.begin(), detour.skipped.end());
      }
      std::set<TensorId> needed;
      for (const Detour& detour : chosen) {
        for (const Nest& nest : detour.replacement.lines) {
          for (const Scalar& load : nest.loads()) needed.insert(load.slot());
        }
      }
      bool is_settled = true;
      for (const Detour& detour : chosen) {
        for (const TensorId tensor : detour.skipped) {
          const auto stays = [&](int reader) { return !replaced.contains(draft_.lines[reader].target()); };
          if (!needed.contains(tensor) && std::ranges::none_of(facts_[tensor].readers, stays)) continue;
          facts_[tensor].may_be_skipped = is_settled = false;
        }
      }
      if (is_settled) return chosen;
    }
  }

 private:
  void note_line(int position) {
    const DraftLine& line = draft_.lines[position];
    const std::vector<TensorId> read = part(line.place.tensors, line.place.outputs());
    for (const TensorId tensor : read) facts_[tensor].readers.push_back(position);
    for (const TensorId tensor : line.written()) {
      TensorFacts& facts = facts_[tensor];
      const TensorId base = program_.tensors[tensor].updates;
      facts.is_plain = (facts.writers.empty() || facts.is_plain) && base == none && is_plain(line);
      facts.writers.push_back(position);
      facts.operands = join(std::move(facts.operands), read);
      if (base != none) facts_[base].overwritten_at = std::min(facts_[base].overwritten_at, position);
    }
  }

  static bool is_plain(const DraftLine& line) {
    const Nest& nest = line.nest;
    return line.is_nest() && line.place.loop == none && nest.combine <= Combine::Sum && nest.scan_axis() < 0 &&
           nest.target.is_direct() && std::ranges::all_of(nest.loads(), &Scalar::is_direct);
  }

  bool is_overwritten(TensorId id) const { return facts_[id].overwritten_at < length(draft_.lines); }

  /// A quantised or sparse weight would not stay so. State counts if it is a vector, as a norm's statistics are; a
  /// larger one may be a cache.
  bool is_fixed_weight(TensorId id) const {
    const TensorType& type = program_.type(id);
    const auto long_axes = std::ranges::count_if(type.shape(), [](Int extent) { return extent > 1; });
    const Role role = program_.tensors[id].role;
    return (role == Role::Weight || (role == Role::State && long_axes <= 1)) && !is_overwritten(id) &&
           type.dtype >= DType::F16 && !type.scales && !type.is_sparse && !program_.tensors[id].contents;
  }

  void classify(TensorId id, bool is_result) {
    TensorFacts& facts = facts_[id];
    facts.is_plain &= draft_.dtype(id) >= DType::F16 && volume(program_.type(id).shape()) > 0;
    if (!facts.is_plain) return;
    const auto is_data = [&](TensorId tensor) { return !is_fixed_[tensor]; };
    // What is made from positions alone differs from one token to the next.
    if (!facts.operands.empty() && std::ranges::none_of(facts.operands, is_data) && !is_overwritten(id))
      is_fixed_[id] = true;
    bool is_polynomial = true;
    bool has_gain = std::ranges::any_of(
        facts.operands, [&](TensorId operand) { return is_fixed_[operand] || facts_[operand].may_be_skipped; });
    for (const int writer : facts.writers) {
      const Nest& nest = draft_.lines[writer].nest;
      facts.is_sum |= std::ranges::any_of(nest.axes, [](const Axis& a) { return a.reduces() && a.extent != 1; });
      is_polynomial &= degree_in(nest.body, is_data) <= 3;
      has_gain |= is_operation(nest.body.op()) && facts.operands.size() == 1;
    }
    const auto is_linear = [&](int reader) {
      const DraftLine& line = draft_.lines[reader];
      return is_plain(line) && degree_in(line.nest.body, [&](TensorId tensor) { return tensor == id; }) == 1;
    };
    facts.may_be_skipped = !is_fixed_[id] && !is_result && !is_overwritten(id) && is_polynomial &&
                           (facts.is_sum || has_gain) && std::ranges::all_of(facts.readers, is_linear);
  }

  /// A sum, or the end of a chain of scales and shifts.
  bool may_be_result(TensorId id) const {
    const TensorFacts& facts = facts_[id];
    if (!facts.is_plain || is_fixed_[id] || facts.writers.size() != 1) return false;
    if (std::ranges::none_of(facts.operands, [&](TensorId each) { return facts_[each].may_be_skipped; })) return false;
    const auto is_free = [&](TensorId each) { return is_fixed_[each] || facts_[each].may_be_skipped; };
    const Scalar& body = draft_.lines[facts.writers[0]].nest.body;
    return facts.is_sum || (std::ranges::all_of(facts.operands, is_free) && is_operation(body.op()) &&
                            degree_in(body, [&](TensorId each) { return !is_fixed_[each]; }) == 1);
  }

  /// A tensor is made anyway if a statement reads it that no detour could replace. In a residual stream, most are.
  void keep_what_others_read() {
    const auto stays = [&](int reader) {
      const TensorId target = draft_.lines[reader].target();
      return !facts_[target].may_be_skipped && !may_be_result(target);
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
    std::set<TensorId> results;
    std::set<TensorId> skipped;
    std::erase_if(found, [&](const Detour& detour) {
      const auto is_taken = [&](TensorId tensor) { return results.contains(tensor); };
      if (skipped.contains(detour.result) || std::ranges::any_of(detour.skipped, is_taken)) return true;
      results.insert(detour.result);
      skipped.insert(detour.skipped.begin(), detour.skipped.end());
      return false;
    });
    return found;
  }

  /// All that the search from one result can see: its tensors in order, and a hash of everything about them.
  struct Cone {
    std::vector<TensorId> tensors;
    std::set<TensorId> skippable;
    std::size_t hash = 0;
  };

  void walk(TensorId id, int depth, Cone& cone) const {
    const auto place = std::ranges::find(cone.tensors, id);
    cone.hash = mix(cone.hash, place - cone.tensors.begin());
    if (place != cone.tensors.end()) return;
    cone.tensors.push_back(id);
    const TensorFacts& facts = facts_[id];
    const int position = facts_[cone.tensors[0]].writers[0];
    const auto is_lost = [&](TensorId operand) { return facts_[operand].overwritten_at < position; };
    const bool is_first = cone.tensors.size() == 1;
    const bool opens = is_first || (facts.may_be_skipped && depth < deepest_chain && length(cone.tensors) < 64 &&
                                    std::ranges::none_of(facts.operands, is_lost));
    cone.hash = mix(mix(cone.hash, program_.type(id).hash()), (is_fixed_[id] ? 2 : 0) + (opens ? 1 : 0));
    if (!opens) return;
    if (!is_first) cone.skippable.insert(id);
    cone.hash = mix(cone.hash, static_cast<std::uint64_t>(facts.cost));
    for (const int writer : facts.writers) cone.hash = mix(cone.hash, draft_.lines[writer].place.nest->hash());
    for (const TensorId operand : facts.operands) walk(operand, depth + (facts.is_sum ? 1 : 0), cone);
  }

  /// Searches and checks once for all equal layers.
  std::optional<Detour> recall(TensorId result) {
    check_interrupt();
    Cone cone;
    walk(result, 0, cone);
    auto [entry, is_new] = searched_.try_emplace(cone.hash);
    if (is_new) entry->second = {cone.tensors, best_detour(cone)};
    auto [first, detour] = entry->second;
    if (!detour) return std::nullopt;
    const auto moved = [&, &first = first](TensorId id) {
      return id < length(facts_) ? cone.tensors[std::ranges::find(first, id) - first.begin()] : id;
    };
    detour->result = result;
    for (const TensorId tensor : std::exchange(detour->skipped, {})) detour->skipped.insert(moved(tensor));
    for (TensorId& tensor : detour->replacement.first_pair) tensor = moved(tensor);
    for (Nest& nest : detour->replacement.lines) nest = with_tensors(std::move(nest), moved);
    return detour;
  }

  /// Adds a tensor and those that it is a copy, a scale or a shift of, and the first sums behind them if asked.
  void extend(std::set<TensorId>& skipped, TensorId id, bool takes_sums, const Cone& cone) const {
    if (!cone.skippable.contains(id) || (facts_[id].is_sum && !takes_sums) || !skipped.insert(id).second) return;
    if (facts_[id].is_sum) return;
    for (const TensorId operand : facts_[id].operands) extend(skipped, operand, takes_sums, cone);
  }

  std::optional<Detour> best_detour(const Cone& cone) {
    const TensorId result = cone.tensors[0];
    std::optional<Detour> best;
    std::vector<std::set<TensorId>> attempts(1);
    for (int k = 0; k < std::min(length(attempts), most_attempts); ++k) {
      const double to_beat = best ? best->saving * clear_gain : 0;
      double& most = most_saved_.try_emplace({result, attempts[k]}, infinity).first->second;
      if (k > 0 && most > to_beat) {
        std::optional<Detour> detour = attempt(result, attempts[k], to_beat);
        most = detour ? detour->saving : to_beat;
        if (detour) best = std::move(detour);
      }
      for (const TensorId reader : cone.tensors) {
        if (length(attempts) >= most_attempts || (reader != result && !attempts[k].contains(reader))) continue;
        for (const TensorId operand : facts_[reader].operands) {
          for (const bool takes_sums : {false, true}) {
            std::set<TensorId> more = attempts[k];
            extend(more, operand, takes_sums, cone);
            if (std::ranges::count(attempts, more) == 0) attempts.push_back(std::move(more));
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

  std::vector<Nest> writers_of(TensorId id) const {
    std::vector<Nest> nests;
    for (const int writer : facts_[id].writers) nests.push_back(draft_.lines[writer].nest);
    return nests;
  }

  /// Nothing unless it saves more than `to_beat`.
  std::optional<Detour> attempt(TensorId result, const std::set<TensorId>& skipped, double to_beat) const {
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
      dtype = std::min(dtype, draft_.dtype(id));
    }
    // A lone contraction gains by a weight that takes a factor in. Any other change must be worth the trouble.
    const bool is_lone = sums == 0 && contractions == 1;
    const double limit = std::min(cost - to_beat, is_lone ? cost : 0.9 * cost);
    if ((contractions == 0 && !facts_[result].is_sum) || (is_lone && !has_weights) || limit <= 0) return std::nullopt;
    Definitions definitions;
    for (const TensorId id : skipped) definitions[id] = writers_of(id);
    const auto terms = multiplied_out(writers_of(result)[0], definitions, program_);
    auto order =
        terms ? cheapest_order(*terms, result, {program_, is_fixed_, dtype, contractions > 0, limit}) : std::nullopt;
    if (!order) return std::nullopt;

    ShortcutKind kind = ShortcutKind::FoldedWeights;
    if (sums > 0) kind = ShortcutKind::MovedSum;
    if (sums == 0 && contractions > 1 && !order->merges_weights) kind = ShortcutKind::ContractionOrder;
    const auto is_weight = [](const MadeTensor& made) { return made.is_fixed && volume(made.shape) > 1; };
    if (is_lone && std::ranges::none_of(order->made, is_weight)) return std::nullopt;
    const double saving = cost - order->cost;
    return Detour{kind, result, skipped, *std::move(order), saving};
  }

  int check(const Detour& detour) const {
    std::vector<Nest> original = writers_of(detour.result);
    for (const TensorId id : detour.skipped) original = join(std::move(original), writers_of(id));
    return agreeing_samples(original, detour.replacement.lines, detour.result, [&](TensorId id) {
      return id < length(facts_) ? program_.type(id).shape() : detour.replacement.made[id - length(facts_)].shape;
    });
  }

  const Draft& draft_;
  const Program& program_;
  Checking checking_;
  std::vector<TensorFacts> facts_;
  std::vector<bool> is_fixed_;
  /// The tensors that nests write, as they are finished.
  std::vector<TensorId> order_;
  std::map<std::size_t, std::pair<std::vector<TensorId>, std::optional<Detour>>> searched_;
  /// By result and tensors skipped, a saving that the detour does not exceed. It spares work when the search starts
  /// again.
  std::map<std::pair<TensorId, std::set<TensorId>>, double> most_saved_;
};

}  // namespace

std::vector<Detour> find_detours(const Lifted& lifted, const Draft& draft, Checking checking) {
  return DetourSearch(lifted, draft, checking).run();
}

}  // namespace solbound
