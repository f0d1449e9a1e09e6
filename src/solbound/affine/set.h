#pragma once

#include <span>
#include <vector>

#include "solbound/affine/system.h"

namespace solbound {

/// A finite set of integer points: a union of disjoint boxes with guards. Strides are guards on remainders.
///
/// An operation that would take too long drops points and clears `exact`. So an inexact set is smaller than the true
/// one, and so is its size.
class Set {
 public:
  struct Piece {
    System system;
    Wide size;
    bool operator==(const Piece&) const = default;
  };

  Set() = default;
  explicit Set(Box box, Indices guards = {});

  const std::vector<Piece>& pieces() const { return pieces_; }
  bool empty() const { return pieces_.empty(); }
  Wide size() const { return size_; }
  bool exact() const { return exact_; }
  bool contains(std::span<const Int> point) const;
  /// The least box around the pieces, of which there must be one.
  Box bounding_box() const;
  std::size_t hash() const;
  /// Compares the form: equal sets can be written in different ways.
  bool operator==(const Set&) const = default;

  /// The points at which every guard is at least zero.
  Set where(const Indices& guards) const;
  /// The points that `map` sends into `target`.
  Set preimage(const Indices& map, const Set& target) const;
  Set image(const Indices& map) const;
  /// With further coordinates that take every value of `box`.
  Set extended(const Box& box) const;
  /// With every point added that is lower, down to zero, along one coordinate.
  Set closed_downward(int coordinate) const;

  /// The same points, known to be only part of the true ones.
  Set as_inexact() const;

  friend Set operator|(const Set& a, const Set& b);
  friend Set operator&(const Set& a, const Set& b);
  friend Set operator-(const Set& a, const Set& b);

 private:
  /// Both need the points to be new.
  void add(System system);
  void add(Piece piece);
  void add_difference(const Piece& piece, const System& removed);
  void merge_into_hull();
  static Set image_of(const System& domain, const Indices& map);

  std::vector<Piece> pieces_;
  Wide size_ = 0;
  bool exact_ = true;
};

}  // namespace solbound
