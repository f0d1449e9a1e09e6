#include "solbound/estimate/kernel_work.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "solbound/einsum/routing.h"

namespace solbound {
namespace {

constexpr double longest_row = 1 << 16;
/// Libraries multiply the zeros of padding, but not the holes of a stride or what a mask hides.
constexpr double least_padded_density = 0.6;
constexpr double steps_in_chunk = 64;
/// PyTorch sorts rows of up to this length in one core's own memory.
constexpr double longest_row_on_core = 4096;
/// For each byte of a key: to extract it, count it, rank it and place it.
constexpr double radix_operations = 4;
/// PyTorch scans a row in pieces of this length, and each takes about this many round trips to memory.
constexpr double scanned_piece = 1024;
constexpr double loads_for_piece = 3;
/// Round trips for each column of a matrix: to pass it on, and in LU also to find its pivot and swap the rows.
constexpr double loads_for_column = 2;
constexpr double loads_for_pivot = 8;

double extent_of(const Box& box, VariableMask axes) {
  double points = 1;
  for (int axis = 0; axis < length(box); ++axis)
    points *= (axes & bit(axis)) != 0 ? static_cast<double>(box[axis].size()) : 1;
  return points;
}

/// How many values of an axis share one element of a load, as the heads of a group share their keys.
double repeats_along(const Scalar& load, int axis) {
  double repeats = 1;
  for (const Index& subscript : load.direct_subscripts()) {
    for (const Index::Term& term : subscript.terms()) {
      if ((variables(term) & bit(axis)) == 0) continue;
      if (!term.atom || term.atom->kind != Atom::Kind::Quotient || term.atom->left.as_variable() != axis) return 1;
      repeats = static_cast<double>(term.atom->right.constant());
    }
  }
  return repeats;
}

/// The reduced axes that share a subscript with another axis.
VariableMask taps_of(const Scalar& element, VariableMask reduced, const Box& box) {
  VariableMask taps = 0;
  for (const Index& subscript : element.direct_subscripts()) {
    const auto is_step = [&](const Index::Term& term) { return !term.atom && (bit(term.variable) & reduced) == 0; };
    if (std::ranges::any_of(subscript.terms(), is_step) && extent_of(box, subscript.variables() & ~reduced) > 1)
      taps |= subscript.variables() & reduced;
  }
  return taps;
}

/// A blocked algorithm, whose columns follow each other.
void add_factorisation(KernelWork& work, const Call& call, const TensorType& result, double share) {
  const Shape shape = result.shape();
  const auto order = static_cast<double>(shape.rbegin()[1]);
  const double elements = share * static_cast<double>(volume(shape));
  const double matrices = share * static_cast<double>(volume(part(shape, 0, length(shape) - 2)));
  const bool pivots = call.builtin == Builtin::Solve && call.label != triangular_label;
  double macs = elements * order / (call.builtin == Builtin::Cholesky ? 6 : 2);
  if (pivots) macs = (2 * macs) + (matrices * order * order * order / 3);
  work.factorisation_macs += macs;
  work.serial_loads += work.launches * order * (loads_for_column + (pivots ? loads_for_pivot : 0));
}

}  // namespace

void ExpertTables::add(const TensorType& table) {
  if (!table.routing) return;
  *this = {static_cast<double>(table.routing->experts), static_cast<double>(table.routing->picks),
           static_cast<double>(table.routing->tokens), table_bytes + table.bytes().real()};
}

double ExpertTables::touched() const { return expected_experts(experts, picks, std::max(tokens, 1.0)); }

KernelWork routed_evenly(KernelWork work) {
  work.weight_bytes += work.experts.further_bytes();
  for (MatrixProduct& product : work.products) {
    const double groups =
        product.is_routed ? std::clamp(work.experts.touched() * work.experts.local_share, 1.0, product.rows) : 1;
    product.batch *= groups;
    product.rows /= groups;
  }
  work.experts = {};
  return work;
}

KernelWork between(const KernelWork& first, const KernelWork& last, double share) {
  using Product = MatrixProduct;
  KernelWork work = last;
  for (const auto each : {&KernelWork::vector_ops, &KernelWork::weight_bytes, &KernelWork::external_bytes,
                          &KernelWork::passed_bytes, &KernelWork::biased_bytes, &KernelWork::launches,
                          &KernelWork::serial_ops, &KernelWork::serial_loads, &KernelWork::factorisation_macs})
    work.*each = std::lerp(first.*each, last.*each, share);
  work.experts.tokens = std::lerp(first.experts.tokens, last.experts.tokens, share);
  for (std::size_t k = 0; k < work.products.size(); ++k) {
    for (const auto each : {&Product::batch, &Product::rows, &Product::columns, &Product::depth, &Product::steps})
      work.products[k].*each = std::lerp(first.products[k].*each, last.products[k].*each, share);
  }
  return work;
}

std::optional<MatrixProduct> matrix_product(const Program& program, const std::vector<Source>& sources,
                                            const Nest& nest, const std::vector<TensorId>& tensors, const Box& box) {
  const VariableMask reduced = nest.reduction_axes();
  if (nest.combine != Combine::Sum || reduced == 0) return std::nullopt;
  const VariableMask steps = nest.axes_of(AxisKind::Sequential);
  std::vector<Scalar> loads = nest.body.loads();
  std::erase_if(loads, [&](const Scalar& load) { return (load.variables() & reduced) == 0; });
  if (loads.size() < 2) return std::nullopt;
  // Scales and the like vary along fewer axes than the factors do.
  while (loads.size() > 2) {
    loads.erase(std::ranges::min_element(loads, {}, [&](const Scalar& load) {
      return std::pair(std::popcount(load.variables()), volume(program.type(tensors[load.slot()]).shape()));
    }));
  }
  const auto is_weight = [&](const Scalar& load) { return sources[tensors[load.slot()]] == Source::Weights; };
  if (is_weight(loads[0]) && !is_weight(loads[1])) std::swap(loads[0], loads[1]);
  const TensorType& right = program.type(tensors[loads[1].slot()]);
  VariableMask picks = 0;
  for (const Scalar& subscript : loads[1].operands())
    picks |= subscript.op() == Op::IndexValue ? 0 : subscript.variables();
  const VariableMask kept = ~reduced & ~steps;
  const VariableMask of_columns = kept & loads[1].variables() & ~(right.routing ? picks : 0);
  const VariableMask shared = of_columns & loads[0].variables();
  if (nest.axes_of(AxisKind::Contract) == 0 && (kept & (loads[0].variables() ^ loads[1].variables())) == 0)
    return std::nullopt;
  MatrixProduct product{.batch = extent_of(box, shared),
                        .rows = extent_of(box, kept & ~of_columns),
                        .columns = extent_of(box, of_columns & ~shared),
                        .depth = extent_of(box, reduced),
                        .row_width = bits(program.type(tensors[loads[0].slot()]).dtype) / 8.0,
                        .column_width = bits(right.dtype) / 8.0,
                        .taps = extent_of(box, taps_of(loads[0], reduced, box) & ~taps_of(loads[1], reduced, box)),
                        .steps = extent_of(box, steps),
                        .has_weights = is_weight(loads[1]),
                        .is_routed = right.routing && picks != 0,
                        .column_type = right.dtype};
  double regrouped = 1;
  for (const Index& axis : variables_in(shared)) regrouped *= repeats_along(loads[1], axis.as_variable());
  product.rows *= regrouped;
  product.batch = std::max(product.batch / regrouped, 1.0);
  return product;
}

void merge_into_attention(KernelWork& work, double score_macs, double all_macs) {
  MatrixProduct& scores = work.products[0];
  const double pairs = score_macs / scores.depth;
  scores.depth = pairs / (scores.batch * scores.rows * scores.steps);
  scores.columns = all_macs / pairs;
  work.products.resize(1);
  work.kind = KernelWork::Kind::Attention;
}

void run_in_chunks(KernelWork& work) {
  if (std::ranges::any_of(work.products, &MatrixProduct::has_weights)) return;
  for (MatrixProduct& product : work.products) {
    const double steps = product.steps / work.launches;
    const double chunk = std::min(steps, steps_in_chunk);
    if (steps <= 1) continue;
    *std::ranges::min({&product.rows, &product.columns, &product.depth}, {},
                      [](const double* side) { return *side; }) *= chunk;
    product.batch *= steps / chunk;
    product.steps = work.launches;
  }
}

void scale_products(KernelWork& work, double macs) {
  double nominal = 0;
  for (const MatrixProduct& product : work.products) nominal += product.macs();
  if (work.kind == KernelWork::Kind::Convolution && macs > least_padded_density * nominal) return;
  for (MatrixProduct& product : work.products) {
    // A layer leaves out whole rows, as where only the last token of each sequence is needed.
    const bool drops_rows = product.has_weights && work.kind == KernelWork::Kind::Product;
    const double of_rows = drops_rows ? std::max(macs / nominal, 1 / product.rows) : 1;
    product.rows *= of_rows;
    product.depth *= macs / nominal / of_rows;
  }
}

void take_types(KernelWork& work, const Work& counted) {
  Wide most_products = 0;
  Wide most_operations = 0;
  for (const auto& [kind, dtype, count] : counted.items()) {
    if (kind == Work::Kind::Vector) {
      work.vector_ops += static_cast<double>(count);
      if (count > most_operations) std::tie(most_operations, work.vector_type) = std::pair(count, dtype);
    } else if (count > most_products) {
      std::tie(most_products, work.product_kind, work.product_type) = std::tuple(count, kind, dtype);
    }
  }
}

void add_builtin(KernelWork& work, const Program& program, const Statement& statement, double share) {
  const Builtin builtin = statement.call->builtin;
  if (builtin < Builtin::Argsort || builtin == Builtin::Nonzero) return;
  const TensorType& result = program.type(statement.tensors[0]);
  if (builtin == Builtin::Cholesky || builtin == Builtin::Solve) {
    add_factorisation(work, *statement.call, result, share);
    return;
  }
  const TensorType& operand = program.type(statement.tensors[1]);
  const Shape shape = operand.shape();
  const auto elements = share * static_cast<double>(volume(shape));
  const auto row = static_cast<double>(shape.rbegin()[builtin == Builtin::Fft ? 1 : 0]);
  const double levels = std::log2(std::max(row, 2.0));
  double passes = 1;
  double bytes = share * (operand.bytes() + result.bytes()).real();
  if (builtin == Builtin::Argsort) {
    // A long row is sorted, or its largest are selected, one byte of the keys at a time. A short one is merged on chip.
    if (result.shape().back() == 1) return;
    const bool selects = volume(result.shape()) < volume(shape);
    const double digits = std::max(bits(operand.dtype) / 8.0, 1.0);
    passes = row > longest_row_on_core ? digits : 1;
    bytes *= selects ? 1 : 2;
    work.vector_ops += elements * (selects || passes > 1 ? radix_operations * digits : levels * levels);
  } else {
    passes = std::ceil(levels / std::log2(longest_row_on_core));
    work.vector_ops += 1.5 * elements * levels;
  }
  work.passed_bytes += (passes - 1) * bytes;
  work.launches *= passes;
}

double serial_operations(const Nest& nest) {
  return extent_of(nest.box(), nest.axes_of(AxisKind::Sequential)) * step_operations(nest);
}

double step_operations(const Nest& nest) {
  const auto is_issued = [](const Scalar& node) { return node.op() != Op::IndexValue && !node.operands().empty(); };
  const auto issued = static_cast<double>(std::ranges::count_if(nest.body.nodes(), is_issued));
  const double terms = extent_of(nest.box(), nest.reduction_axes() | nest.axes_of(AxisKind::Scan));
  return issued + 1 + (2 * std::log2(std::max(terms, 1.0)));
}

double scan_loads(const Nest& nest) {
  const VariableMask scanned = nest.axes_of(AxisKind::Scan);
  const VariableMask rows = nest.axes_of(AxisKind::Parallel);
  // One row is spread over all the cores. Along any axis but the last, a thread walks each row alone.
  if (scanned == 0 || extent_of(nest.box(), rows) <= 1) return 0;
  const bool is_last = extent_of(nest.box(), rows & ~(scanned - 1)) <= 1;
  const double row = extent_of(nest.box(), scanned);
  return is_last ? loads_for_piece * std::ceil(row / scanned_piece) : row;
}

bool has_exponential(const Nest& nest) {
  return std::ranges::any_of(nest.body.nodes(),
                             [](const Scalar& node) { return node.op() == Op::Exp || node.op() == Op::Exp2; });
}

bool is_long_reduction(const Nest& nest) {
  return nest.combine != Combine::Assign && extent_of(nest.box(), nest.reduction_axes()) > longest_row;
}

double steps_of(const Nest& nest, int depth) { return depth == 0 ? 1 : extent_of(nest.box(), bit(depth) - 1); }

}  // namespace solbound
