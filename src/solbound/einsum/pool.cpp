#include "solbound/einsum/pool.h"

namespace solbound {

Region Pool::intern(Set set) {
  exact_ = exact_ && set.exact();
  return set.empty() ? nullptr : &*sets_.insert(std::move(set)).first;
}

const Nest* Pool::intern(const std::shared_ptr<const Nest>& nest) {
  const Nest*& copy = nest_copies_[nest];
  if (copy == nullptr) copy = intern(*nest);
  return copy;
}

const TensorType* Pool::intern(const TypePtr& type) {
  const TensorType*& copy = type_copies_[type];
  if (copy == nullptr) copy = &*types_.insert(*type).first;
  return copy;
}

Region Pool::whole(const TensorType* type) {
  if (const auto known = wholes_.find(type); known != wholes_.end()) return known->second;
  return wholes_[type] = intern(Set(box_of(type->shape())));
}

Region Pool::unite(Region a, Region b) {
  if (a == nullptr || a == b) return b;
  if (b == nullptr) return a;
  return unions_.get(Key() << a << b, [&] { return intern(*a | *b); });
}

Region Pool::intersect(Region a, Region b) {
  if (a == nullptr || b == nullptr) return nullptr;
  if (a == b) return a;
  return intersections_.get(Key() << a << b, [&] { return intern(*a & *b); });
}

Region Pool::subtract(Region a, Region b) {
  if (b == nullptr) return a;
  if (a == nullptr || a == b || !b->exact()) return nullptr;
  return differences_.get(Key() << a << b, [&] { return intern(*a - *b); });
}

}  // namespace solbound
