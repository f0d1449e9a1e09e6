#include "solbound/lower/view.h"

#include <algorithm>
#include <numeric>

#include "solbound/lower/op_graph.h"
#include "solbound/support/text.h"

namespace solbound {
namespace {

Indices broadcast_point(const Shape& shape, const Indices& point) {
  if (shape.size() > point.size())
    fail("a tensor of shape {} cannot be broadcast to {} axes", shape_text(shape), point.size());
  Indices own = part(point, length(point) - length(shape));
  for (std::size_t k = 0; k < shape.size(); ++k) {
    if (shape[k] == 1) own[k] = 0;
  }
  return own;
}

}  // namespace

int View::axis(Int position) const {
  const int count = std::max(rank(), 1);
  if (position < -count || position >= count) fail("a tensor of shape {} has no axis {}", shape_text(shape), position);
  return static_cast<int>(floor_mod(position, count));
}

void View::require_axes(std::size_t coordinates) const {
  if (!*this) fail("a tensor that it needs is left out");
  if (coordinates != shape.size())
    fail("a tensor of shape {} is used as one with {} axes", shape_text(shape), coordinates);
}

Scalar View::operator()(const Indices& point) const {
  require_axes(point.size());
  return Scalar::load(tensor, substitute(subscripts, point));
}

Scalar View::broadcast(const Indices& point) const { return (*this)(broadcast_point(shape, point)); }

View View::mapped(Shape extents, const Indices& map) const {
  require_axes(map.size());
  if (length(extents) > max_axes) fail("a view has more than {} axes", max_axes);
  check_extents(extents);
  View result{tensor, dtype, std::move(extents), substitute(subscripts, map)};
  if (volume(result.shape) == 0) return result;
  const Box box = box_of(result.shape);
  for (Index& subscript : result.subscripts) subscript = simplify(subscript, box);
  return result;
}

View View::reshaped(const Shape& extents) const {
  if (!*this || extents == shape) return *this;
  check_extents(extents);
  if (volume(extents) != volume(shape))
    fail("a tensor of shape {} cannot be seen as {}", shape_text(shape), shape_text(extents));
  return mapped(extents, unflatten(flatten(variables_from(0, length(extents)), extents), shape));
}

View View::permuted(const std::vector<int>& order) const {
  Shape extents;
  Indices map(order.size());
  for (int k = 0; k < length(order); ++k) {
    extents.push_back(shape[order[k]]);
    map[order[k]] = Index::variable(k);
  }
  return mapped(extents, map);
}

View View::moved(int from, int to) const {
  std::vector<int> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  return from == to ? *this : permuted(inserted(without(order, from), to, from));
}

View View::sliced(int along, Int start, Int count, Int step) const {
  const Shape extents = with(shape, along, count);
  return mapped(extents, with(variables_from(0, rank()), along, Index::variable(along) * step + start));
}

View View::selected(int along, Int position) const {
  const Shape kept = without(shape, along);
  return mapped(kept, inserted(variables_from(0, length(kept)), along, Index(position)));
}

View View::expanded(const Shape& extents) const {
  return mapped(extents, broadcast_point(shape, variables_from(0, length(extents))));
}

View View::padded_to(int wanted) const {
  return rank() >= wanted ? *this : expanded(join(Shape(wanted - rank(), 1), shape));
}

Shape broadcast_shapes(const std::vector<View>& views) {
  Shape shape;
  for (const View& view : views) {
    if (view.rank() > length(shape)) shape.insert(shape.begin(), view.rank() - shape.size(), 1);
    for (int k = 0; k < view.rank(); ++k) {
      Int& extent = shape[length(shape) - view.rank() + k];
      if (extent != 1 && view.shape[k] != 1 && view.shape[k] != extent)
        fail("the shapes {} and {} do not broadcast", shape_text(shape), shape_text(view.shape));
      if (extent == 1) extent = view.shape[k];
    }
  }
  return shape;
}

}  // namespace solbound
