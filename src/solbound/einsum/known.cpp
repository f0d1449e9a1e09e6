#include "solbound/einsum/known.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>

#include "solbound/einsum/fold.h"

namespace solbound {
namespace {

constexpr int case_limit = 256;
/// For a mask that is too large to compute, such as that of 64 documents in a long sequence.
constexpr int large_mask_case_limit = 16384;
constexpr int known_limit = 64;

bool may_hide(const Scalar& value) {
  return value.is(0) || (value.op() == Op::Constant && std::isinf(value.constant()));
}
bool may_hide(const Known& known) { return known.is_lost || may_hide(known.value); }

/// Whether indices alone, in a way that is not affine, choose between data and a value that hides it.
bool has_undecided_mask(const Scalar& body) {
  return std::ranges::any_of(body.nodes(), [](const Scalar& node) {
    if (node.op() != Op::Select || node[0].has_loads()) return false;
    return (may_hide(node[1]) && node[2].has_loads()) || (may_hide(node[2]) && node[1].has_loads());
  });
}

/// The axes of a tensor along which its facts change.
Indices axes_of(const std::vector<Known>& facts, const TensorType& type) {
  VariableMask axes = 0;
  for (const Known& known : facts) axes |= varying_axes(*known.region, type);
  return variables_in(axes);
}

/// The elements of a rearranged mask are not where they truly are. So a nest may use it only if it reads all of it, and
/// nothing else cuts its domain along the same axes.
std::optional<StandIn> usable_stand_in(const Nest& nest, const Form::Types& types, const std::vector<Facts>& facts) {
  const auto first = std::ranges::find_if(facts, is_rearranged);
  if (first == facts.end()) return StandIn{};
  StandIn found{(*first)->front().arrangement};
  Indices widest;
  VariableMask moved = 0;
  VariableMask cut = 0;
  for (const Index& guard : nest.guards) cut |= guard.variables();
  for (const Scalar& node : nest.body.nodes()) {
    if (node.op() == Op::IndexValue) cut |= node.variables();
    if (node.op() != Op::Load || facts[node.slot()] == nullptr) continue;
    const std::vector<Known>& own = *facts[node.slot()];
    if (own[0].arrangement != 0 && (own[0].arrangement != found.arrangement || !node.is_direct())) return std::nullopt;
    if (!node.is_direct()) continue;
    const Indices axes = axes_of(own, *types[node.slot()]);
    const Indices subscripts = substitute(axes, node.direct_subscripts());
    for (const Index& subscript : subscripts) (own[0].arrangement != 0 ? moved : cut) |= subscript.variables();
    if (own[0].arrangement == 0) continue;
    // A mask and its transpose.
    if (subscripts.size() == 2 && widest == Indices{subscripts[1], subscripts[0]}) return std::nullopt;
    if (subscripts.size() > widest.size()) {
      widest = subscripts;
      found = {found.arrangement, node.variables(), subscripts.back().variables()};
    }
    const Set read = nest.rectangle().image(subscripts);
    for (const Known& known : own) {
      const Set stated = known.region->image(axes);
      if ((stated & read).size() != stated.size()) return std::nullopt;
    }
  }
  return (moved & cut) == 0 ? std::optional(found) : std::nullopt;
}

/// Forgets rearranged facts, those that say least first, until the rest can be used.
void choose_stand_in(const Nest& nest, const Form::Types& types, std::vector<Facts>& facts, Cases& cases) {
  std::optional<StandIn> usable;
  while (!(usable = usable_stand_in(nest, types, facts))) {
    int least = none;
    const auto rank = [&](int slot) { return axes_of(*facts[slot], *types[slot]).size(); };
    for (int slot = 0; slot < length(facts); ++slot) {
      if (is_rearranged(facts[slot]) && (least == none || rank(slot) < rank(least))) least = slot;
    }
    cases.ignored.push_back(facts[least]->front().arrangement);
    facts[least] = nullptr;
  }
  cases.stand_in = *usable;
}

/// What a nest does at each point. Both sides are rewritten alike, since an indirect target has loads as well.
struct Store {
  Scalar target;
  Scalar body;

  bool operator==(const Store&) const = default;
  Store with(const Scalar& node, const Scalar& replacement) const {
    return {replace(target, node, replacement), replace(body, node, replacement)};
  }
};

struct Case : Store {
  Set domain;
};

/// Splits a nest's domain until each part has one folded body.
class Splitter {
 public:
  Splitter(const Nest& nest, const Form::Types& types, const std::vector<Facts>& facts, bool is_contraction,
           Unfollowed unfollowed)
      : box_(nest.box()),
        types_(types),
        facts_(facts),
        copies_(nest.body.op() == Op::Load && nest.combine == Combine::Assign),
        is_contraction_(is_contraction),
        unfollowed_(unfollowed) {
    const auto is_all_known = [&](const Scalar& load) {
      return known_size(load.slot()) == volume(types[load.slot()]->shape());
    };
    reads_only_known_ = nest.combine == Combine::Assign && std::ranges::all_of(nest.loads(), is_all_known);
    if (reads_only_known_ && types[0]->dtype == DType::Bool && volume(types[0]->shape()) > most_evaluated_elements)
      budget_ = large_mask_case_limit;
  }

  /// `settled` are the loads that are data all over this domain.
  void split(const Set& domain, const Store& store, std::vector<Scalar> settled) {
    is_exact = is_exact && domain.exact();
    if (domain.empty()) return;
    const Store folded{fold(store.target, box_), fold(store.body, box_)};
    --budget_;
    if (split_on_branch(domain, folded, settled) || split_on_load(domain, folded, settled)) return;
    if (has_undecided_mask(folded.body)) {
      lose(domain, folded);
    } else {
      add(domain, folded);
    }
  }

  /// For points at which a value that may hide work was not followed.
  void lose(const Set& points, const Store& store) {
    has_lost = has_lost || !points.empty();
    is_exact = is_exact && points.exact();
    if (unfollowed_ == Unfollowed::Hides) {
      dropped = dropped | points;
    } else if (!points.empty()) {
      add(points, store);
    }
  }

  /// In place of all cases so far.
  void lose_all(const Nest& nest) {
    cases.clear();
    is_exact = true;
    lose(nest.domain(), {fold(nest.target, box_), fold(nest.body, box_)});
  }

  std::vector<Case> cases;
  Set dropped;
  bool has_lost = false;
  /// False if set algebra dropped points of the domain.
  bool is_exact = true;

 private:
  void add(const Set& domain, const Store& store) {
    const auto is_same = [&](const Store& other) { return other == store; };
    if (const auto same = std::ranges::find_if(cases, is_same); same != cases.end()) {
      same->domain = same->domain | domain;
      is_exact = is_exact && same->domain.exact();
    } else {
      cases.push_back({store, domain});
    }
  }

  Wide known_size(int slot) const {
    Wide total = 0;
    for (const Known& known : facts_[slot] != nullptr ? *facts_[slot] : std::vector<Known>{})
      total += size(known.region);
    return total;
  }

  bool split_on_branch(const Set& domain, const Store& store, const std::vector<Scalar>& settled) {
    std::optional<Branch> branch = find_branch(store.body);
    if (!branch) branch = find_branch(store.target);
    if (!branch) return false;
    if (budget_ <= 0) {
      lose(domain, store);
      return true;
    }
    split(domain.where({branch->guard}), store.with(branch->node, branch->if_holds), settled);
    split(domain.where({-branch->guard - 1}), store.with(branch->node, branch->otherwise), settled);
    return true;
  }

  bool split_on_load(const Set& domain, const Store& store, std::vector<Scalar>& settled) {
    for (const Scalar& load : join(store.body.loads(), store.target.loads())) {
      if (facts_[load.slot()] == nullptr || !load.is_direct() || std::ranges::find(settled, load) != settled.end())
        continue;
      settled.push_back(load);
      const Indices subscripts = load.direct_subscripts();
      Set rest = domain;
      for (const Known& known : *facts_[load.slot()]) {
        if (!is_telling(known, load.slot())) continue;
        if (known.is_lost && unfollowed_ == Unfollowed::IsData) {
          has_lost = true;
          continue;
        }
        const Set inside = budget_ > 0 ? domain.preimage(subscripts, *known.region) : Set().as_inexact();
        if (!inside.exact()) {
          lose(rest, store);
          return true;
        }
        // Taking the last of many pieces from themselves is the slow way to learn that nothing is left.
        rest = rest.exact() && rest.size() == inside.size() ? Set() : rest - inside;
        if (known.is_lost) {
          lose(inside, store);
        } else {
          split(inside, store.with(load, known.value.substitute(subscripts)), settled);
        }
      }
      split(rest, store, settled);
      return true;
    }
    return false;
  }

  /// Other constants, such as the ones of a scale, would multiply the cases and remove nothing. A large one may become
  /// a masking fill, and the ones of a mask spare reading it. A contraction keeps those, as it multiplies by them.
  bool is_telling(const Known& known, int slot) const {
    if (reads_only_known_ || copies_ || !is_float(types_[slot]->dtype) || may_hide(known)) return true;
    if (known.value.op() == Op::Constant && std::abs(known.value.constant()) >= -mask_fill) return true;
    return known.value.is(1) && !is_contraction_ &&
           std::ranges::any_of(*facts_[slot], [](const Known& each) { return each.value.is(0); });
  }

  Box box_;
  const Form::Types& types_;
  const std::vector<Facts>& facts_;
  bool copies_;
  bool is_contraction_;
  Unfollowed unfollowed_;
  bool reads_only_known_ = false;
  int budget_ = case_limit;
};

/// A body that needs no data, as the value that ends up in the target, in the target's coordinates.
std::optional<Scalar> stored_value(const Case& each, DType dtype, const Box& box) {
  if (each.body.op() == Op::Constant) return stored_as(dtype, each.body.constant());
  if (each.body.op() != Op::IndexValue) return std::nullopt;
  const Range range = range_of(each.body.index(), box);
  for (const Int edge : {range.low, range.low + 1, range.high - 1, range.high}) {
    if (stored_as(dtype, static_cast<double>(edge)) != static_cast<double>(edge)) return std::nullopt;
  }
  Indices inverse(box.size());
  VariableMask solved = 0;
  const Indices subscripts = each.target.direct_subscripts();
  for (int coordinate = 0; coordinate < length(subscripts); ++coordinate) {
    const int axis = (subscripts[coordinate] - subscripts[coordinate].constant()).as_variable();
    if (axis < 0) continue;
    inverse[axis] = Index::variable(coordinate) - subscripts[coordinate].constant();
    solved |= bit(axis);
  }
  return (each.body.variables() & ~solved) == 0 ? std::optional(each.body.substitute(inverse)) : std::nullopt;
}

}  // namespace

VariableMask varying_axes(const Set& region, const TensorType& type) {
  const Box whole = box_of(type.shape());
  VariableMask axes = 0;
  for (const Set::Piece& piece : region.pieces()) {
    for (int axis = 0; axis < length(whole); ++axis) axes |= piece.system.box[axis] == whole[axis] ? 0 : bit(axis);
    for (const Index& guard : piece.system.guards) axes |= guard.variables();
  }
  return axes;
}

const Cases& KnownValues::specialise(const Nest* nest, const Form::Types& types, const std::vector<Facts>& facts,
                                     bool is_contraction, Unfollowed unfollowed) {
  Key key;
  key << nest << Int{is_contraction} + (2 * static_cast<Int>(unfollowed));
  for (std::size_t slot = 0; slot < types.size(); ++slot) key << types[slot] << facts[slot];
  return cases_.get(key, [&] {
    Cases cases;
    std::vector<Facts> usable = facts;
    choose_stand_in(*nest, types, usable, cases);
    Splitter splitter(*nest, types, usable, is_contraction, unfollowed);
    const Set domain = nest->domain();
    if (cases.ignored.empty() || unfollowed == Unfollowed::IsData) {
      splitter.split(domain, {nest->target, nest->body}, {});
    } else {
      splitter.lose_all(*nest);
    }
    if (!splitter.is_exact && domain.exact() && unfollowed == Unfollowed::IsData) splitter.lose_all(*nest);
    if (!splitter.is_exact) pool_.note_inexact();
    cases.has_lost = splitter.has_lost || !cases.ignored.empty();
    if (!splitter.dropped.empty() && nest->combine == Combine::Assign && nest->target.is_direct()) {
      cases.changed = pool_.intern(splitter.dropped.image(nest->target.direct_subscripts()));
      cases.known.push_back({.region = cases.changed, .is_lost = true});
    } else if (!splitter.dropped.empty() && !nest->target.is_direct()) {
      cases.changed = pool_.whole(types[0]);
    }
    for (const Case& each : splitter.cases) {
      const bool is_idle = nest->combine != Combine::Assign && each.body.is(identity(nest->combine));
      if (is_idle) continue;
      const bool is_direct = each.target.is_direct();
      const Set& writing = nest->scan_axis() >= 0 ? nest->domain() : each.domain;
      const Region written =
          is_direct ? pool_.intern(writing.image(each.target.direct_subscripts())) : pool_.whole(types[0]);
      cases.changed = pool_.unite(cases.changed, written);
      const auto value = is_direct && nest->combine == Combine::Assign
                             ? stored_value(each, types[0]->dtype, nest->box())
                             : std::nullopt;
      const bool is_mask_fill = value && value->constant() <= mask_fill && std::isfinite(value->constant()) &&
                                written != pool_.whole(types[0]);
      has_finite_masks_ |= is_mask_fill;
      if (value) cases.known.push_back({written, is_mask_fill ? -infinity : *value});
      const Nest* folded = pool_.intern(Nest{nest->axes, nest->guards, nest->combine, each.target, each.body});
      cases.forms.push_back(&forms_.emplace_back(pool_, folded, pool_.intern(each.domain), types, is_contraction));
    }
    return cases;
  });
}

const Cases& KnownValues::of_call(const Call& call, const Form::Types& types) {
  Key key;
  key << static_cast<Int>(call.builtin) << call.outputs;
  for (const TensorType* type : types) key << type;
  return cases_.get(key, [&] { return Cases{.forms = {&forms_.emplace_back(pool_, call, types)}}; });
}

Facts KnownValues::intern(std::vector<Known> known) {
  std::erase_if(known, [](const Known& each) { return each.region == nullptr; });
  if (known.empty()) return nullptr;
  if (length(known) > known_limit) {
    std::ranges::stable_partition(known, [](const Known& each) { return may_hide(each); });
    known.resize(known_limit);
  }
  Key key;
  for (const Known& each : known) {
    key << each.region << std::bit_cast<Int>(each.value.constant()) << pool_.intern(Nest{.body = each.value})
        << (2 * Int{each.arrangement}) + Int{each.is_lost};
  }
  return &facts_.get(key, [&] { return std::move(known); });
}

Facts KnownValues::intern_rearranged(std::vector<Known> known) {
  ++arrangements_;
  for (Known& each : known) each.arrangement = arrangements_;
  return intern(std::move(known));
}

Facts KnownValues::uniform(const TensorType* type, double value) {
  return transitions_.get(Key() << type << std::bit_cast<Int>(value) << Int{0},
                          [&] { return intern({{pool_.whole(type), value}}); });
}

Facts KnownValues::after(Facts before, const Cases& cases) {
  if (before == nullptr && cases.known.empty()) return nullptr;
  return transitions_.get(Key() << before << &cases, [&] {
    std::vector<Known> known = before != nullptr ? *before : std::vector<Known>{};
    const int arrangement = std::max(cases.stand_in.arrangement, known.empty() ? 0 : known[0].arrangement);
    for (Known& each : known) {
      if (cases.changed == nullptr || cases.changed->exact() || !may_hide(each)) {
        each.region = pool_.subtract(each.region, cases.changed);
      } else {
        // What is left may have been written by the points that set algebra dropped, or may not.
        each = {.region = pool_.intern(*each.region - *cases.changed), .is_lost = true};
      }
    }
    for (const Known& added : cases.known) {
      const auto same = std::ranges::find_if(
          known, [&](const Known& each) { return each.value == added.value && each.is_lost == added.is_lost; });
      if (same == known.end()) {
        known.push_back(added);
      } else {
        same->region = pool_.unite(same->region, added.region);
      }
    }
    for (Known& each : known) each.arrangement = arrangement;
    return intern(std::move(known));
  });
}

}  // namespace solbound
