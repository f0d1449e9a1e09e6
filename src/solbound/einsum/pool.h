#pragma once

#include <unordered_map>
#include <unordered_set>

#include "solbound/ir/program.h"
#include "solbound/support/memo.h"

namespace solbound {

/// A set held by a `Pool`; null is the empty set. Equal addresses make repeated layers a table look-up.
using Region = const Set*;

inline Wide size(Region region) { return region == nullptr ? 0 : region->size(); }

/// Keeps one copy of each set, nest and tensor type of an analysis, and remembers operations on them.
class Pool {
 public:
  Region intern(Set set);
  const Nest* intern(Nest nest) { return &*nests_.insert(std::move(nest)).first; }
  const Nest* intern(const std::shared_ptr<const Nest>& nest);
  const TensorType* intern(const TypePtr& type);

  Region whole(const TensorType* type);
  Region unite(Region a, Region b);
  Region intersect(Region a, Region b);
  /// Never larger than the true difference: nothing is left if `b` is inexact.
  Region subtract(Region a, Region b);

  /// Whether every set so far was exact.
  bool exact() const { return exact_; }
  void note_inexact() { exact_ = false; }

 private:
  std::unordered_set<Set, MemberHash> sets_;
  std::unordered_set<Nest, MemberHash> nests_;
  std::unordered_set<TensorType, MemberHash> types_;
  // The keys keep their objects alive, so that an address is never reused.
  std::unordered_map<std::shared_ptr<const Nest>, const Nest*> nest_copies_;
  std::unordered_map<TypePtr, const TensorType*> type_copies_;
  std::unordered_map<const TensorType*, Region> wholes_;
  Memo<Region> unions_;
  Memo<Region> intersections_;
  Memo<Region> differences_;
  bool exact_ = true;
};

}  // namespace solbound
