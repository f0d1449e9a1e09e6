#include "solbound/einsum/known.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>

#include "solbound/einsum/fold.h"

namespace solbound {
namespace {

constexpr int case_limit = 256;
constexpr int known_limit = 64;
/// Part of a tensor set to this or less is masked: models write -1e4, -1e9 or the type's minimum for minus infinity.
constexpr double mask_fill = -9900;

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
  Splitter(const Nest& nest, const Form::Types& types, const std::vector<Facts>& facts)
      : box_(nest.box()),
        types_(types),
        facts_(facts),
        copies_(nest.body.op() == Op::Load && nest.combine == Combine::Assign) {
    const auto is_all_known = [&](const Scalar& load) {
      return known_size(load.slot()) == volume(types[load.slot()]->shape());
    };
    reads_only_known_ = nest.combine == Combine::Assign && std::ranges::all_of(nest.loads(), is_all_known);
  }

  /// `settled` are the loads that are data all over this domain.
  void split(const Set& domain, const Store& store, std::vector<Scalar> settled) {
    is_exact = is_exact && domain.exact();
    if (domain.empty()) return;
    const Store folded{fold(store.target, box_), fold(store.body, box_)};
    if (--budget_ > 0 && (split_on_branch(domain, folded, settled) || split_on_load(domain, folded, settled))) return;
    const auto is_same = [&](const Store& other) { return other == folded; };
    if (const auto same = std::ranges::find_if(cases, is_same); same != cases.end()) {
      same->domain = same->domain | domain;
    } else {
      cases.push_back({folded, domain});
    }
  }

  bool complete() const { return budget_ > 0 && has_all_known_; }

  std::vector<Case> cases;
  /// False if points of the domain were lost.
  bool is_exact = true;

 private:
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
        if (!is_telling(known.value, load.slot())) continue;
        const Set inside = rest.preimage(subscripts, *known.region);
        has_all_known_ = has_all_known_ && inside.exact();
        rest = rest - inside;
        split(inside, store.with(load, known.value.substitute(subscripts)), settled);
      }
      split(rest, store, settled);
      return true;
    }
    return false;
  }

  /// Other constants, such as the ones of a scale, would multiply the cases and remove nothing.
  bool is_telling(const Scalar& value, int slot) const {
    return reads_only_known_ || copies_ || !is_float(types_[slot]->dtype) || value.is(0) ||
           std::isinf(value.constant());
  }

  Box box_;
  const Form::Types& types_;
  const std::vector<Facts>& facts_;
  bool copies_;
  bool reads_only_known_ = false;
  bool has_all_known_ = true;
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

const Cases& KnownValues::specialise(const Nest* nest, const Form::Types& types, const std::vector<Facts>& facts,
                                     bool is_contraction) {
  Key key;
  key << nest << Int{is_contraction};
  for (std::size_t slot = 0; slot < types.size(); ++slot) key << types[slot] << facts[slot];
  return cases_.get(key, [&] {
    Splitter splitter(*nest, types, facts);
    splitter.split(nest->domain(), {nest->target, nest->body}, {});
    complete_ = complete_ && splitter.complete();
    if (!splitter.is_exact) pool_.note_inexact();
    Cases cases;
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
  if (length(known) > known_limit) known.resize(known_limit);
  Key key;
  for (const Known& each : known) {
    key << each.region << std::bit_cast<Int>(each.value.constant()) << pool_.intern(Nest{.body = each.value});
  }
  return &facts_.get(key, [&] { return std::move(known); });
}

Facts KnownValues::uniform(const TensorType* type, double value) {
  return transitions_.get(Key() << type << std::bit_cast<Int>(value) << Int{0},
                          [&] { return intern({{pool_.whole(type), value}}); });
}

Facts KnownValues::after(Facts before, const Cases& cases) {
  if (before == nullptr && cases.known.empty()) return nullptr;
  return transitions_.get(Key() << before << &cases, [&] {
    std::vector<Known> known = before != nullptr ? *before : std::vector<Known>{};
    if (!known.empty() && cases.changed != nullptr && !cases.changed->exact()) complete_ = false;
    for (Known& each : known) each.region = pool_.subtract(each.region, cases.changed);
    for (const Known& added : cases.known) {
      const auto same = std::ranges::find(known, added.value, &Known::value);
      if (same == known.end()) {
        known.push_back(added);
      } else {
        same->region = pool_.unite(same->region, added.region);
      }
    }
    return intern(std::move(known));
  });
}

}  // namespace solbound
