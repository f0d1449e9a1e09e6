#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "solbound/ir/builtin.h"
#include "solbound/ir/dtype.h"
#include "solbound/ir/nest.h"
#include "solbound/support/quantity.h"

namespace solbound {

inline constexpr int loop_format_version = 1;
inline constexpr int max_rank = 16;

using TensorId = int;
inline constexpr int none = -1;

/// One scale for each `group` elements of a quantised tensor. They are read with the elements.
struct Scales {
  DType dtype;
  Index group;
  /// The type of the zero point or offset that goes with each scale, if there is one.
  std::optional<DType> zeros;
  bool operator==(const Scales&) const = default;
};

/// A table of experts: each of `tokens` picks `picks` different rows, and all may pick the same ones.
struct Routing {
  Int experts;
  Int picks;
  Int tokens;
  bool operator==(const Routing&) const = default;
};

struct TensorType {
  DType dtype;
  Indices extents;
  std::optional<Scales> scales;
  /// Two of every four elements are zero and are not stored. Each of the others has a 2-bit position.
  bool is_sparse = false;
  /// Found by the analysis; a program does not state it.
  std::optional<Routing> routing;
  /// The type in which a contraction with this tensor takes its other factor, whatever that is stored in.
  std::optional<DType> activations;
  /// Set by the lift: the last rows, and not the first, stand in for those that unknown indices pick.
  bool is_picked_from_end = false;

  bool operator==(const TensorType&) const = default;
  std::size_t hash() const;
  // These need the named sizes to be bound.
  Shape shape() const;
  Bytes bytes(Wide elements) const;
  Bytes bytes() const { return bytes(volume(shape())); }
};

using TypePtr = std::shared_ptr<const TensorType>;
TypePtr make_type(DType dtype, const Shape& shape);

enum class Role : std::uint8_t { Input, Weight, State, Temp, Output };

/// The elements of a stored tensor, in row-major order. With `picks`, each is one of two `values`, as in a mask.
/// With four, it lies between the first and the third, or between the second and the fourth.
struct Contents {
  std::vector<double> values;
  std::vector<bool> picks;
};

/// Each element is written once. What no statement writes is the combination's identity: zero for `=` and `+=`.
struct Tensor {
  TypePtr type;
  Role role = Role::Temp;
  /// The tensor whose storage this one takes over, and whose values it starts from.
  TensorId updates = none;
  /// May be empty.
  std::string name;
  /// Of a weight that a front end found to be a mask, or the positions that one is made from. Text does not state it.
  std::shared_ptr<const Contents> contents;
  /// Of an input whose example was zeros and ones, or had labels that a loss ignores. Text does not state it.
  bool resembles_mask = false;
  /// Of an input whose file does not tell inputs from weights. Text does not state it.
  bool may_be_weight = false;

  /// Exists before the program runs.
  bool is_external() const { return role <= Role::State; }
  /// A low-rank adapter, by the name that PEFT gives one.
  bool is_adapter() const { return role == Role::Weight && name.find("lora_") != std::string::npos; }
};

/// A sequential loop around a run of statements.
struct Loop {
  /// Variable k is the index of the loop at depth k.
  Index extent;
  int parent = none;
  std::string name;
};

enum class KernelKind : std::uint8_t {
  Plain,
  Convolution,
  Recurrent,
  Constant,  ///< Ran before the workload, to make a constant. It costs nothing.
};

enum class TrainingPhase : std::uint8_t { Forward, Backward, Optimizer };

/// Where an operator was called.
struct Site {
  std::string module;
  std::string source;
  TrainingPhase phase = TrainingPhase::Forward;
  /// Data has decided the path or a shape before it, so other data may do without it. Text does not state it.
  bool is_conditional = false;
};

/// What the source ran as one operator.
struct Kernel {
  std::string name;
  KernelKind kind = KernelKind::Plain;
  std::shared_ptr<const Site> site;
  /// The innermost loop that runs the whole kernel in each iteration.
  int loop = none;

  TrainingPhase phase() const { return site ? site->phase : TrainingPhase::Forward; }
};

/// Holds a nest or a call.
struct Statement {
  std::shared_ptr<const Nest> nest;
  std::shared_ptr<const Call> call;
  /// By slot; the tensors written come first.
  std::vector<TensorId> tensors;
  int kernel = none;
  int loop = none;
  /// In the program's text, if it has one.
  int offset = none;

  int outputs() const { return nest ? 1 : call->outputs; }
};

/// A view of a tensor that the caller receives: for each point of `extents`, the element at `subscripts`.
struct Result {
  TensorId tensor;
  Indices extents;
  Indices subscripts;
  int offset = none;
  /// As `Site::is_conditional`.
  bool is_conditional = false;
};

struct Size {
  std::string name;
  /// May use earlier sizes. Size k is variable `first_size_variable + k`.
  Index value;
};

struct SourceText {
  std::string file;
  std::string text;

  /// Throws an InputError that shows the line, the column and the text there.
  [[noreturn]] void fail_at(int offset, const std::string& message) const;
};

/// Consecutive statements: all those of `loop`, or with `none` a single one.
struct StatementRun {
  int loop;
  int first;
  int end;
};

/// A program yields its `Output` tensors, its results, and the last version of every external tensor.
struct Program {
  std::vector<Size> sizes;
  std::vector<Tensor> tensors;
  std::vector<Loop> loops;
  std::vector<Kernel> kernels;
  /// In order. Those of one kernel or one loop are consecutive.
  std::vector<Statement> statements;
  std::vector<Result> results;
  std::shared_ptr<const SourceText> source;

  const TensorType& type(TensorId tensor) const { return *tensors[tensor].type; }
  std::vector<Shape> shapes(const Statement& statement) const;
  /// Whether it is a nest that writes every element of its target.
  bool writes_whole(const Statement& statement) const;
  /// A loop and those around it, outermost first.
  std::vector<int> loop_path(int loop) const;
  /// The first of that path. Of `none`, `none`.
  int outermost_loop(int loop) const;
  /// The statements from `first` up to `end`, which are inside `depth` loops, by the next loop inward.
  std::vector<StatementRun> statement_runs(int first, int end, int depth) const;
  /// For each tensor, the first version of its storage.
  std::vector<TensorId> storages() const;
  /// For each tensor, whether the values of an external tensor or a built-in flow into it.
  std::vector<bool> data_tensors() const;
  /// The `Output` tensors, then the results.
  std::vector<Result> all_results() const;
};

/// Whether any kernel belongs to a backward pass or an optimiser.
bool is_training(const Program& program);

Result whole(const Program& program, TensorId tensor);
Shape constants(const Indices& extents);

using SizeValues = std::map<std::string, Int>;
/// The same program with other values for some named sizes.
Program resize(Program program, const SizeValues& values);
/// The value of each named size, in order.
Indices size_values(const Program& program);
Index bind_sizes(const Index& index, const Indices& values);
/// The program with every named size replaced by its value. Analysis and execution need this.
Program bind_sizes(Program program);

}  // namespace solbound
