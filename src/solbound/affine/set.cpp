#include "solbound/affine/set.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "solbound/affine/count.h"
#include "solbound/affine/effort.h"
#include "solbound/affine/project.h"
#include "solbound/support/hash.h"

namespace solbound {
namespace {

constexpr std::size_t piece_limit = 2048;

bool overlap(const Box& a, const Box& b) {
  for (std::size_t k = 0; k < a.size(); ++k) {
    if (a[k].high < b[k].low || b[k].high < a[k].low) return false;
  }
  return true;
}

/// Whether the boxes alone show that every point of `inner` is in `outer`.
bool encloses(const System& outer, const System& inner) {
  for (std::size_t k = 0; k < outer.box.size(); ++k) {
    if (inner.box[k].low < outer.box[k].low || inner.box[k].high > outer.box[k].high) return false;
  }
  return outer.guards.empty() || outer.guards == inner.guards;
}

/// The variable that an index is, but for a constant, or -1.
int shifted_variable(const Index& index) {
  return index.terms().size() == 1 && index.terms()[0].coefficient == 1 ? index.terms()[0].variable : -1;
}

/// The image under a map that only reorders and shifts the guarded variables, which needs no counting.
std::optional<Set::Piece> renamed_piece(const Set::Piece& piece, const Indices& map) {
  const Box& box = piece.system.box;
  Set::Piece image{{}, piece.size};
  image.system.box.reserve(map.size());
  Indices inverse(piece.system.guards.empty() ? 0 : box.size());
  VariableMask kept = 0;
  for (const Index& written : map) {
    const bool is_plain = shifted_variable(written) >= 0;
    const Index simplified = is_plain ? 0 : simplify(written, box);
    const Index& index = is_plain ? written : simplified;
    const int variable = shifted_variable(index);
    if (variable < 0 && !index.is_constant()) return std::nullopt;
    if (variable >= 0 && box[variable].size() != 1) {
      if ((kept & bit(variable)) != 0) return std::nullopt;
      kept |= bit(variable);
      if (!inverse.empty()) inverse[variable] = Index::variable(length(image.system.box)) - index.constant();
    }
    image.system.box.push_back(range_of(index, box));
  }
  for (const Index& guard : piece.system.guards) {
    if ((guard.variables() & ~kept) != 0) return std::nullopt;
    image.system.guards.push_back(guard.substitute(inverse));
  }
  for (int variable = 0; variable < length(box); ++variable) {
    if ((kept & bit(variable)) == 0) image.size /= box[variable].size();
  }
  return image;
}

Box hull(Box a, const Box& b) {
  for (std::size_t k = 0; k < a.size(); ++k) a[k] = {std::min(a[k].low, b[k].low), std::max(a[k].high, b[k].high)};
  return a;
}

System intersection(System a, const System& b) {
  for (std::size_t k = 0; k < a.box.size(); ++k) {
    a.box[k] = {std::max(a.box[k].low, b.box[k].low), std::min(a.box[k].high, b.box[k].high)};
  }
  a.guards = join(std::move(a.guards), b.guards);
  return a;
}

/// Whether two boxes are equal but for one coordinate, along which they touch.
bool adjacent(const Box& a, const Box& b) {
  int differing = 0;
  for (std::size_t k = 0; k < a.size(); ++k) {
    if (a[k] == b[k]) continue;
    if (++differing > 1 || (Wide{a[k].high} + 1 != b[k].low && Wide{b[k].high} + 1 != a[k].low)) return false;
  }
  return differing == 1;
}

/// The conditions for `map` to land in `system`.
Indices conditions(const System& system, const Indices& map) {
  Indices guards;
  for (std::size_t k = 0; k < map.size(); ++k) {
    guards.push_back(map[k] - system.box[k].low);
    guards.push_back(system.box[k].high - map[k]);
  }
  return join(std::move(guards), substitute(system.guards, map));
}

/// Whether an index takes every value of its range in the box.
bool is_dense(const Index& index, const Box& box) {
  std::vector<std::pair<Int, Wide>> steps;
  for (const Index::Term& term : index.terms()) {
    if (term.atom) return false;
    steps.emplace_back(std::abs(term.coefficient), box[term.variable].size());
  }
  std::ranges::sort(steps);
  Wide covered = 1;
  for (const auto& [step, extent] : steps) {
    if (step > covered) return false;
    covered += step * (extent - 1);
  }
  return true;
}

/// The image of one group of variables, on the coordinates that depend on it. The others keep their whole range.
Projection project_group(const System& group, const Indices& map, const std::vector<int>& coordinates,
                         const Box& ranges) {
  System lifted{ranges, {}};
  Indices renamed(group.box.size());
  // A variable that is a coordinate needs no equation.
  for (const int coordinate : coordinates) {
    if (const int variable = map[coordinate].as_variable(); variable >= 0)
      renamed[variable] = Index::variable(coordinate);
  }
  for (int variable = 0; variable < length(group.box); ++variable) {
    if (!renamed[variable].is_constant()) continue;
    const Range range = group.box[variable];
    renamed[variable] = range.size() == 1 ? Index(range.low) : Index::variable(lifted.add_variable(range));
  }
  lifted.guards = substitute(group.guards, renamed);
  for (const int coordinate : coordinates) {
    const Index difference = Index::variable(coordinate) - map[coordinate].substitute(renamed);
    if (difference == 0) continue;
    lifted.guards.push_back(difference);
    lifted.guards.push_back(-difference);
  }
  return project(std::move(lifted), length(ranges));
}

}  // namespace

Set::Set(Box box, Indices guards) {
  const MeteredOperation metered;
  add(System{std::move(box), std::move(guards)});
}

void Set::add(System system) {
  if (is_out_of_steps() && !system.guards.empty()) {
    exact_ = false;
    return;
  }
  if (!system.normalise()) return;
  if (system.guards.empty()) {
    const Wide size = volume(system.box);
    add(Piece{std::move(system), size});
    return;
  }
  Piece piece{{system.box, {}}, 1};
  VariableMask guarded = 0;
  for (const VariableMask group : system.groups()) {
    const System factor = system.restricted_to(group);
    const PointCount count = count_points(factor);
    exact_ = exact_ && count.exact;
    if (count.points == 0) return;
    if (count.points == volume(factor.box)) continue;
    guarded |= group;
    piece.size = checked_mul(piece.size, count.points);
    piece.system.guards = join(std::move(piece.system.guards), factor.guards);
  }
  piece.size = checked_mul(piece.size, volume(guarded == 0 ? system.box : system.restricted_to(~guarded).box));
  add(std::move(piece));
}

void Set::add(Piece piece) {
  spend_steps(std::ssize(pieces_) / 16);
  for (auto other = pieces_.begin(); other != pieces_.end(); ++other) {
    if (!adjacent(other->system.box, piece.system.box) || other->system.guards != piece.system.guards) continue;
    piece.system.box = hull(piece.system.box, other->system.box);
    piece.size += other->size;
    size_ -= other->size;
    pieces_.erase(other);
    add(std::move(piece));
    return;
  }
  if (pieces_.size() == piece_limit) {
    exact_ = false;
    return;
  }
  size_ = checked_add(size_, piece.size);
  pieces_.push_back(std::move(piece));
}

void Set::add_difference(const Piece& piece, const System& removed) {
  if (encloses(removed, piece.system)) return;
  Set common;
  if (overlap(piece.system.box, removed.box)) common.add(intersection(piece.system, removed));
  if (common.exact_ && common.empty()) {
    add(piece);
    return;
  }
  if (common.exact_ && common.size_ == piece.size) return;
  System inside = piece.system;
  for (const Index& condition : conditions(removed, variables_from(0, length(removed.box)))) {
    if (range_of(condition, inside.box).low >= 0) continue;
    add(System{inside.box, join(inside.guards, {-condition - 1})});
    inside.guards.push_back(condition);
    if (!inside.normalise()) return;
  }
}

Box Set::bounding_box() const {
  Box box = pieces_[0].system.box;
  for (const Piece& piece : pieces_) box = hull(std::move(box), piece.system.box);
  return box;
}

void Set::merge_into_hull() {
  if (pieces_.size() < 2) return;
  Box box = bounding_box();
  if (volume(box) == size_) pieces_ = {Piece{{std::move(box), {}}, size_}};
}

bool Set::contains(std::span<const Int> point) const {
  return std::ranges::any_of(pieces_, [&](const Piece& piece) {
    for (std::size_t k = 0; k < point.size(); ++k) {
      if (point[k] < piece.system.box[k].low || point[k] > piece.system.box[k].high) return false;
    }
    return std::ranges::all_of(piece.system.guards, [&](const Index& guard) { return guard.evaluate(point) >= 0; });
  });
}

std::size_t Set::hash() const {
  std::size_t seed = pieces_.size();
  for (const Piece& piece : pieces_) {
    for (const Range& range : piece.system.box) seed = mix(mix(seed, range.low), range.high);
    for (const Index& guard : piece.system.guards) seed = mix(seed, guard.hash());
  }
  return seed;
}

Set Set::where(const Indices& guards) const {
  const MeteredOperation metered;
  Set result;
  result.exact_ = exact_;
  for (const Piece& piece : pieces_) result.add(System{piece.system.box, join(piece.system.guards, guards)});
  return result;
}

Set Set::preimage(const Indices& map, const Set& target) const {
  const MeteredOperation metered;
  Set result;
  result.exact_ = exact_ && target.exact_;
  for (const Piece& goal : target.pieces_) {
    if (is_out_of_steps()) return result.as_inexact();
    const Indices guards = conditions(goal.system, map);
    for (const Piece& piece : pieces_) {
      System inside{piece.system.box, join(piece.system.guards, guards)};
      if (!inside.normalise()) continue;
      if (inside == piece.system) {
        result.add(piece);
      } else {
        result.add(std::move(inside));
      }
    }
  }
  if (result.size_ == size_ && result.exact_) return *this;
  result.merge_into_hull();
  return result;
}

Set Set::image_of(const System& domain, const Indices& written_map) {
  Indices map;
  Box ranges;
  std::vector<VariableMask> links;
  for (const Index& index : written_map) {
    map.push_back(simplify(index, domain.box));
    ranges.push_back(range_of(map.back(), domain.box));
    links.push_back(map.back().variables());
  }
  Set result(ranges);
  for (const VariableMask group : domain.groups(links)) {
    std::vector<int> coordinates;
    for (int k = 0; k < length(map); ++k) {
      if ((links[k] & group) != 0) coordinates.push_back(k);
    }
    if (coordinates.empty()) continue;
    const System factor = domain.restricted_to(group);
    if (coordinates.size() == 1 && factor.guards.empty() && is_dense(map[coordinates[0]], domain.box)) continue;
    Projection projection = project_group(factor, map, coordinates, ranges);
    Set allowed;
    allowed.exact_ = projection.exact;
    for (System& system : projection.systems) allowed = allowed | Set(std::move(system.box), std::move(system.guards));
    result = result & allowed;
  }
  return result;
}

Set Set::image(const Indices& map) const {
  const MeteredOperation metered;
  Set result;
  result.exact_ = exact_;
  VariableMask plain = 0;
  for (const Index& index : map) plain |= shifted_variable(index) < 0 ? 0 : index.variables();
  // Under a map that keeps every variable, the pieces stay disjoint.
  const bool is_one_to_one = !empty() && plain == bit(length(pieces_[0].system.box)) - 1;
  for (const Piece& piece : pieces_) {
    if (is_out_of_steps()) return result.as_inexact();
    Set part;
    if (auto renamed = renamed_piece(piece, map)) {
      (is_one_to_one ? result : part).add(std::move(*renamed));
    } else {
      part = image_of(piece.system, map);
    }
    if (part.empty() && part.exact_) continue;
    result = result.empty() && result.exact_ ? std::move(part) : result | part;
  }
  result.merge_into_hull();
  return result;
}

Set Set::extended(const Box& box) const {
  const MeteredOperation metered;
  Set result;
  result.exact_ = exact_;
  for (const Piece& piece : pieces_) result.add(System{join(piece.system.box, box), piece.system.guards});
  return result;
}

Set Set::closed_downward(int coordinate) const {
  if (empty()) return *this;
  const int rank = length(pieces_[0].system.box);
  Int highest = 0;
  for (const Piece& piece : pieces_) highest = std::max(highest, piece.system.box[coordinate].high);
  const Index lower = Index::variable(rank);
  return extended({{0, highest}})
      .where({Index::variable(coordinate) - lower})
      .image(with(variables_from(0, rank), coordinate, lower));
}

Set Set::as_inexact() const {
  Set result = *this;
  result.exact_ = false;
  return result;
}

Set operator|(const Set& a, const Set& b) {
  // Taking the smaller set from the larger is the slow way to learn that it adds nothing.
  if (a.size_ < b.size_) return b | a;
  const MeteredOperation metered;
  const Set extra = b - a;
  Set result = extra.empty() && a.size_ == b.size_ && b.pieces_.size() < a.pieces_.size() ? b : a;
  for (const Set::Piece& piece : extra.pieces_) result.add(piece);
  result.merge_into_hull();
  result.exact_ = result.exact_ && extra.exact_;
  return result;
}

Set operator&(const Set& a, const Set& b) {
  const MeteredOperation metered;
  Set result;
  result.exact_ = a.exact_ && b.exact_;
  for (const Set::Piece& left : a.pieces_) {
    if (is_out_of_steps()) return result.as_inexact();
    spend_steps(std::ssize(b.pieces_) / 16);
    for (const Set::Piece& right : b.pieces_) {
      if (encloses(left.system, right.system)) {
        result.add(right);
      } else if (encloses(right.system, left.system)) {
        result.add(left);
      } else if (overlap(left.system.box, right.system.box)) {
        result.add(intersection(left.system, right.system));
      }
    }
  }
  result.merge_into_hull();
  return result;
}

Set operator-(const Set& a, const Set& b) {
  const MeteredOperation metered;
  Set result = a;
  for (const Set::Piece& removed : b.pieces_) {
    const auto is_hit = [&](const Set::Piece& piece) { return overlap(piece.system.box, removed.system.box); };
    spend_steps(std::ssize(result.pieces_) / 16);
    if (std::ranges::none_of(result.pieces_, is_hit)) continue;
    if (is_out_of_steps()) return Set().as_inexact();
    Set rest;
    rest.exact_ = result.exact_;
    for (const Set::Piece& piece : result.pieces_) rest.add_difference(piece, removed.system);
    result = std::move(rest);
  }
  result.exact_ = result.exact_ && b.exact_;
  result.merge_into_hull();
  return result;
}

}  // namespace solbound
