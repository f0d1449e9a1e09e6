#include "solbound/einsum/constant_masks.h"

#include <algorithm>

#include "solbound/einsum/constant_values.h"

namespace solbound {
namespace {

constexpr Int most_evaluated_positions = Int{1} << 20;
constexpr int most_position_runs = 64;
constexpr int most_followed_pieces = 400;
/// One stand-in that is given up can make the next one unusable, and each such round follows the whole program.
constexpr int most_revisions = 4;

/// A mask that a loop fills row by row has a piece for each, where its values show a few bands.
bool is_unwieldy(const Known& known) {
  return known.is_lost || !known.region->exact() || length(known.region->pieces()) > most_followed_pieces;
}

bool has_lost(Facts facts) { return facts != nullptr && std::ranges::any_of(*facts, &Known::is_lost); }
bool is_unwieldy(Facts facts) {
  return facts != nullptr && std::ranges::any_of(*facts, [](const Known& known) { return is_unwieldy(known); });
}

/// Whether the facts give the value of every element, where it truly is.
bool is_settled(Facts facts, const TensorType& type) {
  if (facts == nullptr || is_unwieldy(facts) || is_rearranged(facts)) return false;
  Wide total = 0;
  for (const Known& known : *facts) total += size(known.region);
  return total == volume(type.shape());
}

/// The least box around what a nest reads of the tensor in a slot.
Box box_read(const Nest& nest, int slot, const TensorType& type) {
  Set read;
  for (const Scalar& load : nest.loads()) {
    if (load.slot() != slot) continue;
    if (!load.is_direct()) return box_of(type.shape());
    read = read | nest.rectangle().image(load.direct_subscripts());
  }
  read = read & Set(box_of(type.shape()));
  return read.empty() || !read.exact() ? box_of(type.shape()) : read.bounding_box();
}

/// Whether the tensor in a slot goes into a subscript.
bool is_subscript(const Nest& nest, int slot) {
  return std::ranges::any_of(join(nest.loads(), {nest.target}), [&](const Scalar& element) {
    return std::ranges::any_of(element.operands(), [&](const Scalar& subscript) {
      return std::ranges::count(subscript.loads(), slot, &Scalar::slot) > 0;
    });
  });
}

}  // namespace

ConstantMasks::ConstantMasks(Pool& pool, KnownValues& known, const Program& program, Unfollowed unfollowed)
    : pool_(pool), known_(known), program_(program), unfollowed_(unfollowed), traits_(program.tensors.size()) {
  for (Traits& traits : traits_) traits.feeds_mask = true;
  find_constants();
  find_uses();
  // Stored whole numbers that make no mask are data like any other.
  if (std::ranges::any_of(program.tensors, [](const Tensor& tensor) { return tensor.contents != nullptr; }))
    find_constants();
}

void ConstantMasks::find_constants() {
  for (TensorId id = 0; id < length(traits_); ++id) {
    const Tensor& tensor = program_.tensors[id];
    const bool is_stored_mask = tensor.contents && !tensor.contents->picks.empty();
    traits_[id].is_constant = !tensor.is_external() || is_stored_mask || (tensor.contents && traits_[id].feeds_mask);
    traits_[id].may_be_mask = is_stored_mask || tensor.type->dtype == DType::Bool;
  }
  for (const Statement& statement : program_.statements) {
    bool is_constant = statement.loop == none && (!statement.call || statement.call->builtin >= Builtin::Empty);
    bool may_be_mask = false;
    for (const TensorId used : statement.tensors) {
      for (const TensorId tensor : {used, program_.tensors[used].updates}) {
        if (tensor == none) continue;
        is_constant = is_constant && traits_[tensor].is_constant;
        may_be_mask = may_be_mask || traits_[tensor].may_be_mask;
      }
    }
    for (int slot = 0; slot < statement.outputs(); ++slot) {
      Traits& target = traits_[statement.tensors[slot]];
      target.is_constant = is_constant;
      target.may_be_mask = is_constant && (may_be_mask || (statement.nest && !statement.nest->target.is_direct()));
    }
  }
}

void ConstantMasks::find_uses() {
  for (TensorId id = 0; id < length(traits_); ++id) traits_[id].feeds_mask = program_.type(id).dtype == DType::Bool;
  for (auto statement = program_.statements.rbegin(); statement != program_.statements.rend(); ++statement) {
    if (statement->outputs() == 0) continue;
    const Traits target = traits_[statement->tensors[0]];
    for (const TensorId used : statement->tensors) {
      for (const TensorId tensor : {used, program_.tensors[used].updates}) {
        if (tensor == none || !traits_[tensor].is_constant) continue;
        Traits& operand = traits_[tensor];
        operand.feeds_mask |= target.is_constant && target.feeds_mask;
        operand.feeds_subscript |=
            (target.is_constant && target.feeds_subscript) ||
            (!is_float(program_.type(tensor).dtype) && statement->nest && statement->nest->has_indirection());
      }
    }
  }
}

Facts ConstantMasks::facts(const Nest& nest, const std::vector<TensorId>& tensors, int slot, Facts followed) {
  const TensorId tensor = tensors[slot];
  const Traits traits = traits_[tensor];
  const TensorType& type = program_.type(tensor);
  const bool is_wanted = traits.may_be_mask || traits.feeds_mask || traits.feeds_subscript || is_unwieldy(followed);
  if (!traits.is_constant || !is_wanted || volume(type.shape()) == 0 || is_settled(followed, type)) return followed;

  const bool is_integer = !is_float(type.dtype) && type.dtype != DType::Bool;
  const auto long_axes = std::ranges::count_if(type.shape(), [](Int extent) { return extent > 1; });
  if (is_integer && (traits.feeds_mask || traits.feeds_subscript) && volume(type.shape()) <= most_evaluated_positions &&
      (long_axes <= 1 || program_.tensors[tensor].contents)) {
    const Facts positions = found_.get(Key() << tensor, [&] { return of_positions(tensor, followed); });
    if (is_settled(positions, type)) return positions;
  }
  // Buckets of relative positions, for one, are made with comparisons but are no mask.
  if (is_integer && !program_.tensors[tensor].contents && is_constant(tensors[0])) return followed;
  if (is_integer && is_subscript(nest, slot))
    return is_unwieldy(followed) || is_rearranged(followed) ? nullptr : followed;
  // The pattern that counts is the one that meets data, once all constant masks are combined.
  const bool is_evaluated_later =
      is_constant(tensors[0]) && volume(program_.type(tensors[0]).shape()) <= most_evaluated_elements;
  if (is_evaluated_later || (!traits.may_be_mask && !is_unwieldy(followed))) return followed;

  const bool prunes = std::ranges::any_of(part(tensors, 1), [&](TensorId other) {
    return program_.tensors[other].role == Role::Weight && !is_constant(other) &&
           program_.type(other).extents == type.extents;
  });
  const Box box = box_read(nest, slot, type);
  Key key;
  key << tensor;
  for (const Range& range : box) key << range.low << range.high;
  const Facts found = found_.get(key, [&] { return of_mask(tensor, box, prunes, followed); });
  const auto irregular = found == nullptr ? irregular_.end() : irregular_.find(found->front().arrangement);
  if (irregular == irregular_.end()) return found;
  return irregular->second.is_replaced || revisions_ >= most_revisions ? irregular->second.in_place : found;
}

void ConstantMasks::leave_in_place(int arrangement) { irregular_.at(arrangement).is_given_up = true; }

void ConstantMasks::prefer_in_place(int arrangement) {
  if (irregular_.at(arrangement).is_close) leave_in_place(arrangement);
}

bool ConstantMasks::revise() {
  bool is_changed = false;
  for (auto& [arrangement, mask] : irregular_) {
    is_changed = is_changed || mask.is_given_up != mask.is_replaced;
    mask.is_replaced = mask.is_given_up;
  }
  revisions_ += static_cast<int>(is_changed);
  return is_changed;
}

Facts ConstantMasks::of_positions(TensorId tensor, Facts followed) {
  const Shape shape = program_.type(tensor).shape();
  const ConstantValues constant(program_, tensor);
  Values values;
  const auto take = [&](const Values& slab) { values.insert(values.end(), slab.begin(), slab.end()); };
  if (constant.has_ranges() || !constant.evaluate(box_of(shape), Probe::Lowest, take)) return followed;
  return known_.intern(position_pattern(pool_, values, shape, traits_[tensor].feeds_mask ? most_position_runs : 0));
}

Facts ConstantMasks::with_rest_lost(TensorId tensor, Facts followed) {
  std::vector<Known> known = followed != nullptr ? *followed : std::vector<Known>{};
  // A stand-in that has come through other statements could not be given up.
  if (!known.empty() && known[0].arrangement != 0) known.clear();
  Set rest(box_of(program_.type(tensor).shape()));
  for (const Known& each : known) rest = rest - *each.region;
  known.push_back({.region = pool_.intern(std::move(rest)), .is_lost = true});
  return known_.intern(std::move(known));
}

Facts ConstantMasks::of_mask(TensorId tensor, const Box& box, bool prunes, Facts followed) {
  const ConstantValues constant(program_, tensor);
  Mask mask;
  for (const Probe probe : {Probe::Lowest, Probe::Highest, Probe::Mixed}) {
    MaskReader reader;
    if (!constant.evaluate(box, probe, [&](const Values& slab) { reader.add(slab); }))
      return program_.type(tensor).dtype == DType::Bool || is_rearranged(followed) ? with_rest_lost(tensor, followed)
                                                                                   : followed;
    std::optional<Mask> found = std::move(reader).mask(box);
    if (!found) return has_lost(followed) || is_rearranged(followed) ? nullptr : followed;
    if (probe == Probe::Lowest) {
      mask = *std::move(found);
    } else if (found->kinds != mask.kinds || found->values[0] != mask.values[0]) {
      // It depends on values that were not stated.
      return with_rest_lost(tensor, nullptr);
    } else if (found->values[1] != mask.values[1]) {
      if (mask.values[0] == 0) return nullptr;
      mask.values[1].reset();
    }
    if (!constant.has_ranges()) break;
  }
  if (mask.has_finite_fill) known_.note_finite_mask();
  return of_pattern(mask, prunes);
}

Facts ConstantMasks::of_pattern(const Mask& mask, bool prunes) {
  if (std::optional<std::vector<Known>> exact = exact_pattern(pool_, mask)) return known_.intern(*std::move(exact));
  const std::vector<Known> coarse = coarse_pattern(pool_, mask);
  const Int zeros = std::ranges::count(mask.kinds, false);
  const bool is_close = size(coarse.back().region) <= std::min(zeros, std::ssize(mask.kinds) - zeros);
  std::vector<Known> rearranged = rearranged_pattern(pool_, mask, prunes);
  const bool is_overstated = size(rearranged.front().region) < zeros || reaches_further(rearranged, mask);
  const Facts stand_in = known_.intern_rearranged(std::move(rearranged));
  if (stand_in == nullptr) return known_.intern(coarse);
  irregular_.emplace(stand_in->front().arrangement, Irregular{known_.intern(coarse), is_close, is_overstated});
  return stand_in;
}

}  // namespace solbound
