#include "solbound/bounds/schedule/span.h"

#include <algorithm>
#include <numeric>

namespace solbound {
namespace {

Span reduced(Span span) {
  const Int common = std::gcd(span.numerator, span.denominator);
  span.numerator /= common;
  span.denominator /= common;
  span.grain = std::lcm(span.grain, span.denominator);
  return span;
}

/// Of `factor` times the coordinate plus something in `rest`.
Span scaled(Span span, Int factor, Range rest) {
  if (!span || factor <= 0) return {};
  span.numerator *= factor;
  span.low = (factor * span.low) + rest.low;
  span.high = (factor * (span.high - 1)) + rest.high + 1;
  return reduced(span);
}

Span divided(Span span, Int divisor) {
  if (!span) return {};
  span.denominator *= divisor;
  span.low = floor_div(span.low, divisor);
  span.high = ceil_div(span.high, divisor);
  return reduced(span);
}

/// The term that moves an index furthest, if any moves it.
const Index::Term* leading_term(const Index& index, const Box& box) {
  const auto reach = [&](const Index::Term& term) { return range_of(Index(term), box).size(); };
  const auto found = std::ranges::max_element(index.terms(), {}, reach);
  return found == index.terms().end() ? nullptr : &*found;
}

}  // namespace

Span joined(const Span& a, const Span& b) {
  if (a.loop != b.loop || a.numerator != b.numerator || a.denominator != b.denominator) return {};
  return {
      a.loop, a.numerator, a.denominator, std::lcm(a.grain, b.grain), std::min(a.low, b.low), std::max(a.high, b.high)};
}

Span span_of(const Index& subscript, const Spans& axes, const Box& box) {
  const Index::Term* term = leading_term(subscript, box);
  if (term == nullptr || (term->atom && term->atom->kind != Atom::Kind::Quotient)) return {};
  const Span own =
      term->atom ? divided(span_of(term->atom->left, axes, box), term->atom->right.constant()) : axes[term->variable];
  return scaled(own, term->coefficient, range_of(subscript - Index(*term), box));
}

Spans axis_spans(const Indices& target, const Spans& coordinates, const Box& box) {
  Spans axes(box.size());
  for (int k = 0; k < length(target); ++k) {
    const Index::Term* term = leading_term(target[k], box);
    if (term == nullptr || term->atom || term->coefficient < 0 || !coordinates[k]) continue;
    const Range rest = range_of(target[k] - Index(*term), box);
    // The axis is a whole number, so the low end rounds up.
    Span span = scaled(coordinates[k], 1, {-rest.high, -rest.low});
    span.low += term->coefficient - 1;
    axes[term->variable] = divided(span, term->coefficient);
  }
  return axes;
}

}  // namespace solbound
