#include "solbound/rewrite/algebra/samples.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>
#include <unordered_map>

#include "solbound/rewrite/draft.h"
#include "solbound/support/hash.h"

namespace solbound {
namespace {

constexpr int live_rows = 5;
constexpr Int ample_points = 400'000;
constexpr Int most_points = 100'000'000;

/// The tensors that no statement writes. The first rows that a run asks for along each axis get values, so that the
/// products which it forms are not all zero.
class SparseOperands {
 public:
  std::size_t seed = 0;
  /// These are positive and have no zeros, as a root, a logarithm or a division needs.
  std::set<TensorId> positive;
  /// Those that have given a value other than zero.
  std::set<TensorId> reached;

  void start(std::size_t trial) {
    seed = mix(trial, 1);
    for (auto& [axis, chosen] : rows_) chosen.clear();
  }

  std::vector<Int>& rows(TensorId tensor, int axis) { return rows_[{tensor, axis}]; }

  static bool is_live(std::vector<Int>& chosen, Int row) {
    if (std::ranges::count(chosen, row) > 0) return true;
    if (length(chosen) == live_rows) return false;
    chosen.push_back(row);
    return true;
  }

  double at(TensorId tensor, const Shape& point) {
    const bool is_positive = positive.contains(tensor);
    std::size_t drawn = mix(seed, tensor);
    for (int k = 0; k < length(point); ++k) {
      if (!is_positive && !is_live(rows(tensor, k), point[k])) return 0;
      drawn = mix(drawn, point[k]);
    }
    reached.insert(tensor);
    const double size = 0.5 + static_cast<double>(drawn >> 32U) / 0x1p32;
    return is_positive || (drawn & 256U) != 0 ? size : -size;
  }

 private:
  std::map<std::pair<TensorId, int>, std::vector<Int>> rows_;
};

/// One loop of a statement, in the order in which the points that write an element are found.
struct SearchLevel {
  int variable;
  /// The subscript of the target that decides the variable, or none if it takes every value.
  int solves = none;
  /// Visits the first value, the last, and then the others at this stride.
  Int stride = 1;
  /// What can be tested once the variable has its value.
  std::vector<int> subscripts;
  Indices guards;
  std::vector<std::tuple<Index, Int, std::vector<Int>*>> rows;
};

/// Computes single elements on demand. A fault, or a run that is too long, gives NaN.
class ElementRun {
 public:
  ElementRun(const std::vector<Nest>& lines, const std::function<Shape(TensorId)>& shape_of, SparseOperands& operands)
      : operands_(operands) {
    for (const Nest& nest : lines) {
      tensors_[nest.target.slot()].writers.push_back({&nest, {}});
      for (const Scalar& load : join(nest.loads(), {nest.target})) tensors_[load.slot()].shape = shape_of(load.slot());
    }
    for (auto& [id, tensor] : tensors_) {
      for (Writer& writer : tensor.writers) writer.levels = plan_levels(*writer.nest);
    }
  }

  Int points = 0;

  bool has_reached_all() const {
    return std::ranges::all_of(tensors_, [&](const auto& entry) {
      return !entry.second.writers.empty() || operands_.reached.contains(entry.first);
    });
  }

  double sample(TensorId tensor, const Shape& point) {
    for (auto& [id, each] : tensors_) each.known.clear();
    return element(tensor, point);
  }

 private:
  struct Writer {
    const Nest* nest;
    std::vector<SearchLevel> levels;
  };
  struct Stored {
    Shape shape;
    std::vector<Writer> writers;
    std::unordered_map<Int, double> known;
  };

  /// A subscript with one open variable decides it. Otherwise the shortest variable of the target goes first.
  static SearchLevel next_level(const Nest& nest, VariableMask open) {
    const Indices target = nest.target.direct_subscripts();
    for (int k = 0; k < length(target); ++k) {
      const Index part = target[k].filter([&](const Index::Term& term) { return (variables(term) & open) != 0; });
      if (part.terms().size() == 1 && !part.terms()[0].atom) return {part.terms()[0].variable, k};
    }
    const auto extent = [&](const Index& variable) { return nest.axes[variable.as_variable()].extent.constant(); };
    const VariableMask in_target = axes_in(target) & open;
    const Index chosen = std::ranges::min(variables_in(in_target != 0 ? in_target : open), {}, extent);
    SearchLevel level{chosen.as_variable(), none, extent(chosen) * 5 / 8 + 1};
    while (extent(chosen) > 2 && std::gcd(level.stride, extent(chosen) - 2) != 1) ++level.stride;
    return level;
  }

  std::vector<SearchLevel> plan_levels(const Nest& nest) {
    // A first level, of a spare variable, has the tests that depend on none.
    std::vector<SearchLevel> levels{{length(nest.axes)}};
    for (VariableMask open = all_axes(nest); open != 0; open &= ~bit(levels.back().variable))
      levels.push_back(next_level(nest, open));
    const auto level_of = [&](const Index& index) -> SearchLevel& {
      int last = length(levels) - 1;
      while (last > 0 && (index.variables() & bit(levels[last].variable)) == 0) --last;
      return levels[last];
    };
    for (int k = 0; k < length(nest.target.operands()); ++k) level_of(nest.target[k].index()).subscripts.push_back(k);
    for (const Index& guard : nest.guards) level_of(guard).guards.push_back(guard);
    for (const Scalar& factor : factors_of(nest.body)) {
      if (factor.op() != Op::Load || operands_.positive.contains(factor.slot())) continue;
      const Stored& tensor = tensors_[factor.slot()];
      for (int k = 0; k < length(tensor.shape) && tensor.writers.empty(); ++k) {
        const Index& row = factor[k].index();
        level_of(row).rows.emplace_back(row, tensor.shape[k], &operands_.rows(factor.slot(), k));
      }
    }
    return levels;
  }

  static std::vector<Scalar> factors_of(const Scalar& value) {
    return value.op() == Op::Mul ? join(factors_of(value[0]), factors_of(value[1])) : std::vector{value};
  }

  double element(TensorId id, const Shape& point) {
    Stored& tensor = tensors_[id];
    Int position = 0;
    for (int k = 0; k < length(point); ++k) {
      if (point[k] < 0 || point[k] >= tensor.shape[k]) return NAN;
      position = position * tensor.shape[k] + point[k];
    }
    if (tensor.writers.empty()) return operands_.at(id, point);
    if (const auto found = tensor.known.find(position); found != tensor.known.end()) return found->second;
    const Int before = points;
    double sum = 0;
    for (const Writer& writer : tensor.writers) {
      std::array<Int, max_axes + 1> values{};
      sum += visit(writer, 0, point, values);
    }
    if (points - before > 64) tensor.known[position] = sum;
    return sum;
  }

  /// The sum of the body over the levels after `depth`, whose variable has its value.
  double visit(const Writer& writer, int depth, const Shape& point, std::span<Int> values) {
    if (++points > most_points) return NAN;
    const Nest& nest = *writer.nest;
    const SearchLevel& level = writer.levels[depth];
    for (const int k : level.subscripts) {
      if (nest.target[k].index().evaluate(values) != point[k]) return 0;
    }
    for (const Index& guard : level.guards) {
      if (guard.evaluate(values) < 0) return 0;
    }
    for (const auto& [index, extent, chosen] : level.rows) {
      const Int row = index.evaluate(values);
      if (row >= 0 && row < extent && !SparseOperands::is_live(*chosen, row)) return 0;
    }
    if (++depth == length(writer.levels)) return value_of(nest.body, values);

    const SearchLevel& next = writer.levels[depth];
    const Int extent = nest.axes[next.variable].extent.constant();
    Int& value = values[next.variable];
    if (next.solves != none) {
      const Index& subscript = nest.target[next.solves].index();
      value = 0;
      value = (point[next.solves] - subscript.evaluate(values)) / subscript.coefficient(next.variable);
      return value >= 0 && value < extent ? visit(writer, depth, point, values) : 0;
    }
    double sum = 0;
    for (Int k = 0, walk = static_cast<Int>(operands_.seed >> 33U); k < extent && !std::isnan(sum); ++k) {
      if (k >= 2) walk = (walk + next.stride) % (extent - 2);
      value = k < 2 ? k * (extent - 1) : walk + 1;
      sum += visit(writer, depth, point, values);
    }
    return sum;
  }

  double value_of(const Scalar& node, std::span<const Int> values) {
    if (node.op() == Op::Constant) return node.constant();
    if (node.op() == Op::IndexValue) return static_cast<double>(node.index().evaluate(values));
    if (node.op() == Op::Load) {
      Shape point;
      point.reserve(node.operands().size());
      for (const Scalar& subscript : node.operands()) point.push_back(subscript.index().evaluate(values));
      return element(node.slot(), point);
    }
    std::array<double, 3> operands{};
    for (int k = 0; k < length(node.operands()); ++k) operands[k] = value_of(node[k], values);
    return apply(node.op(), operands[0], operands[1], operands[2]);
  }

  SparseOperands& operands_;
  std::map<TensorId, Stored> tensors_;
};

std::set<TensorId> needing_positive_values(const std::vector<Nest>& lines) {
  std::set<TensorId> found;
  for (const Nest& nest : lines) {
    for (const Scalar& node : nest.body.nodes()) {
      const Op op = node.op();
      if (op != Op::Div && op != Op::Sqrt && op != Op::Rsqrt && op != Op::Log && op != Op::Pow) continue;
      for (const Scalar& load : node[op == Op::Div ? 1 : 0].loads()) found.insert(load.slot());
    }
  }
  return found;
}

}  // namespace

int agreeing_samples(const std::vector<Nest>& original, const std::vector<Nest>& replacement, TensorId result,
                     const std::function<Shape(TensorId)>& shape_of) {
  SparseOperands operands;
  operands.positive = needing_positive_values(original);
  ElementRun before(original, shape_of, operands);
  ElementRun after(replacement, shape_of, operands);
  const Shape shape = shape_of(result);
  for (int trial = 0; trial < 64; ++trial) {
    operands.start(trial);
    // The two corners, where padding shows, and then elements at random.
    Shape point;
    for (const Int extent : shape) {
      const auto drawn = static_cast<Int>(mix(operands.seed, point.size()) >> 1U);
      point.push_back(trial < 2 ? trial * (extent - 1) : drawn % extent);
    }
    // Each in turn runs first, and so picks the rows that are not zero.
    const double first = (trial % 2 == 0 ? before : after).sample(result, point);
    const double second = (trial % 2 == 0 ? after : before).sample(result, point);
    if (!std::isfinite(first + second) || std::abs(first - second) > 1e-8 * std::abs(first) + 1e-13) return 0;
    const bool is_enough = trial >= 15 || (trial >= 2 && before.points + after.points > ample_points);
    if (is_enough && after.has_reached_all()) return trial + 1;
  }
  return 0;
}

}  // namespace solbound
