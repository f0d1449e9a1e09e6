#include "solbound/einsum/work.h"

namespace solbound {

void Work::add(Item item) {
  if (item.count == 0) return;
  for (Item& existing : items_) {
    if (existing.kind != item.kind || existing.dtype != item.dtype) continue;
    existing.count = checked_add(existing.count, item.count);
    return;
  }
  items_.push_back(item);
}

Macs Work::macs() const {
  Macs total;
  for (const Item& item : items_) total += Macs{item.kind == Kind::Vector ? 0 : item.count};
  return total;
}

VectorOps Work::vector_ops() const {
  VectorOps total;
  for (const Item& item : items_) total += VectorOps{item.kind == Kind::Vector ? narrow(item.count) : 0};
  return total;
}

}  // namespace solbound
