#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "solbound/einsum/form.h"

namespace solbound {

/// A part of a tensor whose values need no data: a constant, or an index of the element's coordinates.
struct Known {
  Region region;
  Scalar value;
  /// The value was too hard to follow, and may be one that hides work.
  bool is_lost = false;
  /// If not zero, this comes from the stand-in of that number for an irregular mask: only its size is true.
  int arrangement = 0;
};

/// What a lost value is taken to do.
enum class Unfollowed : std::uint8_t {
  IsData,  ///< It hides nothing
  Hides,   ///< No work that uses it is counted, which is never above the truth
};

/// Part of a tensor set to this or less is masked: models write -1e4, -1e9 or the type's minimum for minus infinity.
inline constexpr double mask_fill = -9900;

/// A constant of up to this many elements is cheap to compute, where it cannot be followed.
inline constexpr Int most_evaluated_elements = Int{1} << 24;

/// What is known of one tensor. Null means nothing.
using Facts = const std::vector<Known>*;

inline bool is_rearranged(Facts facts) { return facts != nullptr && facts->front().arrangement != 0; }

/// The coordinates of a tensor along which a region of it changes.
VariableMask varying_axes(const Set& region, const TensorType& type);

/// How a statement reads the stand-in for an irregular mask, or what was made with it.
struct StandIn {
  /// Zero if it reads none.
  int arrangement = 0;
  /// The axes of the nest that go into the subscripts, and those that run along a row.
  VariableMask axes = 0;
  VariableMask columns = 0;
};

/// A statement once the known values of its operands are put in.
struct Cases {
  /// The parts that still compute. Sums of structural zeros are gone.
  std::vector<Form*> forms;
  /// The parts of the target that turned out to be known.
  std::vector<Known> known;
  /// The elements whose value the statement can change.
  Region changed = nullptr;
  StandIn stand_in;
  /// The stand-ins that were of no use, because the statement depends on their positions.
  std::vector<int> ignored;
  /// Whether a value that may hide work was not followed.
  bool has_lost = false;
};

/// Follows constants through a program: padding, masks and index ranges become guards on their consumers.
class KnownValues {
 public:
  explicit KnownValues(Pool& pool) : pool_(pool) {}

  /// `types` and `facts` are by slot.
  const Cases& specialise(const Nest* nest, const Form::Types& types, const std::vector<Facts>& facts,
                          bool is_contraction, Unfollowed unfollowed);
  const Cases& of_call(const Call& call, const Form::Types& types);

  /// The facts of a tensor that holds one value everywhere.
  Facts uniform(const TensorType* type, double value);
  /// What is still known once a statement has written into a tensor of which `before` was known.
  Facts after(Facts before, const Cases& cases);

  Facts intern(std::vector<Known> known);
  /// With an `arrangement` of their own.
  Facts intern_rearranged(std::vector<Known> known);

  /// Whether a large negative fill was taken as minus infinity, which can only remove work.
  bool has_finite_masks() const { return has_finite_masks_; }
  void note_finite_mask() { has_finite_masks_ = true; }

 private:
  Pool& pool_;
  std::deque<Form> forms_;
  Memo<Cases> cases_;
  Memo<std::vector<Known>> facts_;
  Memo<Facts> transitions_;
  int arrangements_ = 0;
  bool has_finite_masks_ = false;
};

}  // namespace solbound
