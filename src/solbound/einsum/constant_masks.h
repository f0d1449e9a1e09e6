#pragma once

#include <map>
#include <vector>

#include "solbound/einsum/mask_pattern.h"

namespace solbound {

/// Finds what following constants symbolically does not: the patterns of stored masks, and of those that constants make
/// by gathers, scans or other arithmetic. It runs the statements that make them, and reads the pattern off the values.
class ConstantMasks {
 public:
  ConstantMasks(Pool& pool, KnownValues& known, const Program& program, Unfollowed unfollowed);

  Unfollowed unfollowed() const { return unfollowed_; }

  /// Whether no data flows into a tensor.
  bool is_constant(TensorId tensor) const { return traits_[tensor].is_constant; }

  /// What is known of the operand in a slot of `nest`, on `tensors`. `followed` is what symbolic means have found.
  Facts facts(const Nest& nest, const std::vector<TensorId>& tensors, int slot, Facts followed);

  /// Whether a stand-in has more ones than its mask, or reaches rows or columns that the mask leaves out.
  bool is_overstated(int arrangement) const { return irregular_.at(arrangement).is_overstated; }
  /// Gives up a stand-in, for those parts of its mask that can be followed where they are.
  void leave_in_place(int arrangement);
  /// Does that if those parts are most of the mask.
  void prefer_in_place(int arrangement);
  /// Whether a stand-in was given up since the last call, so that the program must be followed again.
  bool revise();

 private:
  struct Irregular {
    Facts in_place;
    bool is_close;
    bool is_overstated;
    bool is_given_up = false;
    /// Not before `revise`, so that one pass sees one pattern.
    bool is_replaced = false;
  };

  struct Traits {
    bool is_constant = false;
    /// A truth value, a stored mask or a scatter went into it.
    bool may_be_mask = false;
    /// It goes into a truth value that is constant.
    bool feeds_mask = false;
    bool feeds_subscript = false;
  };

  void find_constants();
  void find_uses();
  Facts of_positions(TensorId tensor, Facts followed);
  Facts of_mask(TensorId tensor, const Box& box, bool prunes, Facts followed);
  Facts of_pattern(const Mask& mask, bool prunes);
  Facts with_rest_lost(TensorId tensor, Facts followed);

  Pool& pool_;
  KnownValues& known_;
  const Program& program_;
  Unfollowed unfollowed_;
  std::vector<Traits> traits_;
  Memo<Facts> found_;
  /// By arrangement.
  std::map<int, Irregular> irregular_;
  int revisions_ = 0;
};

}  // namespace solbound
