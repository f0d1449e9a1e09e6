// The number of points in the slice x = t of a polytope is, between the t of two neighbouring vertices, a polynomial
// in t on each residue class of some period (Ehrhart; Clauss and Loechner). So a few slices give the sum of them all.
#include "solbound/affine/count.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "solbound/affine/effort.h"
#include "solbound/support/interrupt.h"

namespace solbound {
namespace {

constexpr Int step_limit = 200'000;
constexpr Int few_slices = 12;
constexpr Wide coefficient_limit = Wide{1} << 62;

/// Coefficients, then the constant.
using Row = std::vector<Wide>;

Wide magnitude(Wide value) { return value < 0 ? -value : value; }

Wide common_factor(const Row& row, std::size_t columns) {
  Wide factor = 0;
  for (std::size_t k = 0; k < columns && factor != 1; ++k) {
    for (Wide other = magnitude(row[k]); other != 0;) factor = std::exchange(other, factor % other);
  }
  return factor;
}

/// How to sum along one variable: where the polynomial changes, and its period.
struct Slicing {
  int variable = 0;
  Wide period = 1;
  std::vector<Int> starts;
  Wide slices = 0;
};

/// Finds the edges of a polytope, by making one row tight for each variable but the first.
class EdgeWalk {
 public:
  EdgeWalk(Slicing& slicing, Range range) : slicing_(slicing), range_(range) {}

  /// False when the edges are too many or their numbers too large.
  bool walk(const std::vector<Row>& rows, std::size_t column, Wide period) {
    spend_steps(std::ssize(rows));
    if (--steps_ < 0 || is_out_of_steps() || period > coefficient_limit) return false;
    if (column == 0) return record(rows, period);
    for (const Row& pivot : rows) {
      if (pivot[column] == 0) continue;
      std::vector<Row> remaining;
      for (const Row& row : rows) {
        if (&row == &pivot) continue;
        remaining.push_back(eliminate(row, pivot, column));
        if (std::ranges::any_of(remaining.back(), [](Wide v) { return magnitude(v) > coefficient_limit; }))
          return false;
      }
      const Wide denominator = magnitude(pivot[column]) / common_factor(pivot, column + 1);
      if (!walk(remaining, column - 1, period * denominator)) return false;
    }
    return true;
  }

 private:
  static Row eliminate(Row row, const Row& pivot, std::size_t column) {
    if (row[column] == 0) return row;
    const Wide weight = pivot[column] > 0 ? row[column] : -row[column];
    for (std::size_t k = 0; k < row.size(); ++k) row[k] = (row[k] * magnitude(pivot[column])) - (pivot[k] * weight);
    if (const Wide factor = common_factor(row, row.size()); factor > 1) {
      for (Wide& value : row) value /= factor;
    }
    return row;
  }

  bool record(const std::vector<Row>& rows, Wide period) {
    Wide first = range_.low;
    Wide last = range_.high;
    for (const Row& row : rows) {
      if (row[0] == 0 && row.back() < 0) return true;
      if (row[0] > 0) first = std::max(first, ceil_div(-row.back(), row[0]));
      if (row[0] < 0) last = std::min(last, floor_div(row.back(), -row[0]));
    }
    if (first > last) return true;
    slicing_.starts.push_back(narrow(first));
    slicing_.starts.push_back(narrow(last + 1));
    slicing_.period *= period / std::gcd(narrow(slicing_.period), narrow(period));
    return slicing_.period <= coefficient_limit;
  }

  Slicing& slicing_;
  Range range_;
  int steps_ = 20'000;
};

std::vector<Row> rows_of(const System& system, const std::vector<int>& order) {
  Indices guards = system.guards;
  for (const int variable : part(order, 1)) {
    guards.push_back(Index::variable(variable) - system.box[variable].low);
    guards.push_back(system.box[variable].high - Index::variable(variable));
  }
  std::vector<Row> rows;
  rows.reserve(guards.size());
  for (const Index& guard : guards) {
    Row& row = rows.emplace_back();
    row.reserve(order.size() + 1);
    for (const int variable : order) row.push_back(guard.coefficient(variable));
    row.push_back(guard.constant());
  }
  return rows;
}

Slicing choose_slicing(const System& system, VariableMask group) {
  std::vector<int> order;
  for (VariableMask rest = group; rest != 0; rest &= rest - 1) order.push_back(std::countr_zero(rest));
  std::ranges::sort(order, {}, [&](int variable) { return system.box[variable].size(); });
  const Range shortest = system.box[order[0]];
  Slicing best{order[0], shortest.size(), {shortest.low, checked_add<Int>(shortest.high, 1)}, shortest.size()};
  for (std::size_t k = 0; k < order.size() && best.slices > few_slices * length(order); ++k) {
    std::swap(order[0], order[k]);
    check_interrupt();
    Slicing slicing{order[0], 1, {}, 0};
    if (!EdgeWalk(slicing, system.box[order[0]]).walk(rows_of(system, order), order.size() - 1, 1)) continue;
    std::ranges::sort(slicing.starts);
    for (std::size_t end = 1; end < slicing.starts.size(); ++end) {
      slicing.slices += std::min(Wide{slicing.starts[end]} - slicing.starts[end - 1], slicing.period * length(order));
    }
    if (slicing.slices < best.slices) best = std::move(slicing);
  }
  return best;
}

/// The sum of `terms` values of the polynomial that starts with `samples`, by Newton's forward differences.
Wide extrapolated_sum(std::vector<Wide> samples, Wide terms) {
  Wide sum = 0;
  Wide binomial = 1;
  for (int order = 0; std::ranges::any_of(samples, [](Wide value) { return value != 0; }); ++order) {
    binomial = checked_mul(binomial, terms - order) / (order + 1);
    sum = checked_add(sum, checked_mul(samples[0], binomial));
    for (std::size_t k = 1; k < samples.size(); ++k) samples[k - 1] = samples[k] - samples[k - 1];
    samples.pop_back();
  }
  return sum;
}

/// A guard on digits is decided by the highest alone if the others cannot carry into it. That unties their variables.
Index highest_digit(const Index& guard, const Box& box) {
  Int base = 1;
  for (const Index::Term& term : guard.terms()) base = std::max(base, std::abs(term.coefficient));
  if (base == 1 || guard.terms().size() < 3) return guard;
  const Index high = guard.filter([&](const Index::Term& term) { return term.coefficient % base == 0; });
  const Range rest = range_of(guard - high, box);
  const Int carry = floor_div(rest.low, base);
  return carry == floor_div(rest.high, base) ? high / base + carry : guard;
}

class Counter {
 public:
  bool exact() const { return steps_ >= 0; }

  Wide count(System system) {
    if (!take_step() || !system.normalise()) return 0;
    if (system.guards.empty()) return volume(system.box);
    for (Index& guard : system.guards) guard = highest_digit(guard, system.box);
    system.lift_divisions(0);
    do {
      if (!system.normalise()) return 0;
    } while (system.solve_equation(0));
    Wide product = 1;
    VariableMask guarded = 0;
    for (const VariableMask group : system.groups()) {
      guarded |= group;
      product = checked_mul(product, sum_slices(system.restricted_to(group), group));
    }
    return checked_mul(product, volume(system.restricted_to(~guarded).box));
  }

 private:
  bool take_step() {
    steps_ = is_out_of_steps() ? -1 : steps_ - 1;
    return exact();
  }

  /// The guards are linear, and every variable but one has a single value.
  Wide count_line(const System& system, VariableMask free) {
    spend_steps(1 + (std::ssize(system.guards) / 4));
    if (!take_step()) return 0;
    const int variable = std::countr_zero(free);
    Wide first = system.box[variable].low;
    Wide last = system.box[variable].high;
    for (const Index& guard : system.guards) {
      Wide rest = guard.constant();
      for (const Index::Term& term : guard.terms()) {
        if (term.variable != variable) rest = checked_add(rest, Wide{term.coefficient} * system.box[term.variable].low);
      }
      const Wide slope = guard.coefficient(variable);
      if (slope == 0 && rest < 0) return 0;
      if (slope > 0) first = std::max(first, ceil_div(-rest, slope));
      if (slope < 0) last = std::min(last, floor_div(rest, -slope));
    }
    return std::max<Wide>(last - first + 1, 0);
  }

  Wide sum_slices(System system, VariableMask group) {
    const Slicing slicing = choose_slicing(system, group);
    Wide total = 0;
    for (std::size_t k = 1; k < slicing.starts.size(); ++k) {
      const Int end = slicing.starts[k];
      const Wide residues_end = std::min<Wide>(end, slicing.starts[k - 1] + slicing.period);
      for (Int first = slicing.starts[k - 1]; first < residues_end; ++first) {
        const Wide terms = ceil_div(Wide{end} - first, slicing.period);
        std::vector<Wide> samples;
        samples.reserve(std::popcount(group));
        for (int n = 0; n < std::min<Wide>(terms, std::popcount(group)); ++n) {
          const Int at = narrow(first + (n * slicing.period));
          system.box[slicing.variable] = {at, at};
          samples.push_back(std::popcount(group) == 2 ? count_line(system, group & ~bit(slicing.variable))
                                                      : count(system));
        }
        // Extrapolating from samples that are too low could overshoot.
        if (!exact()) return total + samples[0];
        total = checked_add(total, extrapolated_sum(std::move(samples), terms));
      }
    }
    return total;
  }

  Int steps_ = step_limit;
};

}  // namespace

PointCount count_points(const System& system) {
  Counter counter;
  const Wide points = counter.count(system);
  return {points, counter.exact()};
}

}  // namespace solbound
