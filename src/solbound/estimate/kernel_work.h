#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "solbound/einsum/sources.h"
#include "solbound/einsum/work.h"
#include "solbound/ir/program.h"

namespace solbound {

/// A contraction as a library sees it: a batch of matrix products. Extents may be means, so they are not whole.
struct MatrixProduct {
  double batch = 1;
  double rows = 1;
  double columns = 1;
  double depth = 1;
  /// Bytes for each element of the factor with the rows, and of the one with the columns.
  double row_width = 0;
  double column_width = 0;
  /// The taps of a window, which all read one element.
  double taps = 1;
  /// How often it runs, one after the other.
  double steps = 1;
  /// The factor with the columns is a weight, or a table of experts.
  bool has_weights = false;
  bool is_routed = false;
  DType column_type = DType::F32;

  double macs() const { return batch * rows * columns * depth * steps; }
  auto operator<=>(const MatrixProduct&) const = default;
};

/// The tables of experts that a kernel picks from. Unlike the number that it touches, these are linear in the batch.
struct ExpertTables {
  double experts = 1;
  double picks = 1;
  double tokens = 1;
  double table_bytes = 0;
  /// Of the experts, those on this device.
  double local_share = 1;

  /// Does nothing for a tensor that is no such table.
  void add(const TensorType& table);
  double touched() const;
  /// What even routing reads beyond the fewest experts.
  double further_bytes() const { return table_bytes * (touched() - picks) / experts; }
  auto operator<=>(const ExpertTables&) const = default;
};

/// What decides the time of one library kernel on any device. Counts are for all its launches together.
struct KernelWork {
  enum class Kind : std::uint8_t { Pointwise, Reduction, Scan, Product, Convolution, Attention, Recurrent };
  Kind kind = Kind::Pointwise;
  /// Attention has one: its rows are the queries, its depth the keys, and its columns the products for each pair.
  std::vector<MatrixProduct> products;
  Work::Kind product_kind = Work::Kind::Product;
  DType product_type = DType::F32;
  double vector_ops = 0;
  DType vector_type = DType::F32;
  double factorisation_macs = 0;
  /// The instructions that a thread runs one after the other, as in a loop inside the kernel.
  double serial_ops = 0;
  /// The loads from memory that it waits for, one after the other.
  double serial_loads = 0;
  /// With the fewest experts.
  double weight_bytes = 0;
  ExpertTables experts;
  /// The other operands and results of the whole run, which are in memory.
  double external_bytes = 0;
  /// What comes from other kernels or goes to them, and so may stay in a cache.
  double passed_bytes = 0;
  /// Of a convolution, the result to which a second kernel adds the bias.
  double biased_bytes = 0;
  /// By the host.
  double launches = 1;
  TrainingPhase phase = TrainingPhase::Forward;
  /// It is part of a numbered module, which a checkpoint would run again.
  bool is_in_layer = false;

  double bytes() const { return weight_bytes + external_bytes + passed_bytes; }
  auto operator<=>(const KernelWork&) const = default;
};

/// The work at some share of the way between two, which must have equally many products.
KernelWork between(const KernelWork& first, const KernelWork& last, double share);

/// The same with the weights that even routing reads, and with the rows of each expert as a product of their own.
KernelWork routed_evenly(KernelWork work);

/// The shape of a statement over a box of its iterations. Nothing unless it sums products of two operands.
std::optional<MatrixProduct> matrix_product(const Program& program, const std::vector<Source>& sources,
                                            const Nest& nest, const std::vector<TensorId>& tensors, const Box& box);

/// Makes the products of a kernel those of attention: the scores first, and then all that use them.
void merge_into_attention(KernelWork& work, double score_macs, double all_macs);
/// Linear attention and state-space layers run their steps in chunks, side by side, and not one after the other.
void run_in_chunks(KernelWork& work);
/// Thins the products, as masks and the holes of a transposed convolution do.
void scale_products(KernelWork& work, double macs);
/// Sets the types from those of most of the work, and adds its vector operations.
void take_types(KernelWork& work, const Work& counted);

/// Adds what a library's sort, transform or factorisation does beyond one pass over its operands, for a share of its
/// rows.
void add_builtin(KernelWork& work, const Program& program, const Statement& statement, double share = 1);
/// Of one thread over all the steps of a nest's loops: its loads, its arithmetic and its store.
double serial_operations(const Nest& nest);
/// The same for one step, with the tree of a reduction.
double step_operations(const Nest& nest);
/// Of an eager cumulative sum or product. Zero for any other nest.
double scan_loads(const Nest& nest);

bool has_exponential(const Nest& nest);
/// Whether a reduction has too many terms for one core to keep, so that a later use has to read them again.
bool is_long_reduction(const Nest& nest);
/// How often the outermost `depth` loops run a nest.
double steps_of(const Nest& nest, int depth);

}  // namespace solbound
