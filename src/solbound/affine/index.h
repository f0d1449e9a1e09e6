#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "solbound/support/integer.h"

namespace solbound {

/// Variables below this number are axes or coordinates; from it on they are a program's named sizes.
inline constexpr int first_size_variable = 1 << 16;

/// One bit for each of the first 63 variables; the last bit stands for all the others.
using VariableMask = std::uint64_t;
inline VariableMask bit(int variable) { return VariableMask{1} << (variable < 63 ? variable : 63); }

struct Atom;

/// An integer expression: a constant plus multiples of variables and atoms. Immutable, and canonical when built.
/// `/` and `%` round toward minus infinity.
class Index {
 public:
  struct Term {
    Int coefficient;
    int variable;  ///< -1 for an atom
    std::shared_ptr<const Atom> atom;
  };

  Index(Int constant = 0) : constant_(constant) {}
  explicit Index(Term term);
  static Index variable(int number) { return Index(Term{1, number, nullptr}); }

  Int constant() const { return constant_; }
  const std::vector<Term>& terms() const { return terms_; }
  bool is_constant() const { return terms_.empty(); }
  /// The variable that this is, or -1.
  int as_variable() const;
  /// The multiple of a variable outside atoms.
  Int coefficient(int variable) const;
  VariableMask variables() const;
  /// The terms that `keep` accepts, without the constant.
  Index filter(const std::function<bool(const Term&)>& keep) const;
  Index substitute(const std::function<Index(int)>& replacement) const;
  /// Variable k becomes `values[k]`.
  Index substitute(const std::vector<Index>& values) const;
  Int evaluate(std::span<const Int> values) const;
  std::size_t hash() const;

  friend Index operator+(const Index& a, const Index& b);
  friend Index operator*(const Index& a, const Index& b);
  friend std::strong_ordering operator<=>(const Index& a, const Index& b);
  friend bool operator==(const Index& a, const Index& b) { return (a <=> b) == 0; }

 private:
  Int constant_ = 0;
  std::vector<Term> terms_;
};

using Indices = std::vector<Index>;

/// Once named sizes have values, products are gone and every divisor is a positive constant.
struct Atom {
  enum class Kind : std::uint8_t { Quotient, Remainder, Product };
  Kind kind;
  Index left;
  Index right;
};

inline Index operator-(const Index& a) { return a * Index(-1); }
inline Index operator-(const Index& a, const Index& b) { return a + -b; }
Index operator/(const Index& a, const Index& b);
Index operator%(const Index& a, const Index& b);
Index combine(Atom::Kind kind, const Index& left, const Index& right);
VariableMask variables(const Index::Term& term);

/// Variables `first`, `first + 1`, ...
Indices variables_from(int first, int count);
Indices substitute(const Indices& indices, const Indices& values);
/// Row-major position of a point, and its inverse.
Index flatten(const Indices& point, const Shape& shape);
Indices unflatten(const Index& position, const Shape& shape);

}  // namespace solbound
