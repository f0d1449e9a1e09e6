#include "solbound/rewrite/best_case/mask_inputs.h"

#include <algorithm>
#include <ranges>

#include "solbound/einsum/product.h"
#include "solbound/einsum/sources.h"
#include "solbound/support/memo.h"
#include "solbound/support/text.h"

namespace solbound {
namespace {

constexpr double default_ignored_label = -100;

/// Booleans, and the integers that lengths and positions have.
bool holds_flags(DType dtype) { return dtype == DType::Bool || (!is_float(dtype) && bits(dtype) >= 32); }

/// A stored mask whose values could not be read is one matrix. A learned bias has an axis for the heads.
bool may_be_mask(const Tensor& tensor) {
  if (tensor.role != Role::Weight) return tensor.role == Role::Input;
  Shape shape = tensor.type->shape();
  std::erase(shape, 1);
  return !tensor.contents && shape.size() == 2;
}

/// Whether a nest makes or sums the exponentials of a softmax. Those inside an activation are not.
bool has_softmax_terms(const Nest& nest) {
  const Scalar& term = nest.body.op() == Op::Div ? nest.body[0] : nest.body;
  return term.op() == Op::Exp || term.op() == Op::Exp2;
}

/// By tensor, whether it reaches those through pointwise operations.
std::vector<bool> feeding_exponentials(const Program& program) {
  std::vector<bool> feeds(program.tensors.size());
  for (const Statement& statement : program.statements | std::views::reverse) {
    if (!statement.nest) continue;
    const bool passes_on = feeds[statement.tensors[0]] && statement.nest->combine == Combine::Assign;
    if (passes_on || has_softmax_terms(*statement.nest)) {
      for (const TensorId operand : part(statement.tensors, 1)) feeds[operand] = true;
    }
    const TensorId base = program.tensors[statement.tensors[0]].updates;
    if (base != none && feeds[statement.tensors[0]]) feeds[base] = true;
  }
  return feeds;
}

/// By tensor, whether it is made pointwise from scores less a logarithm that is the same along their classes.
std::vector<bool> log_probabilities(const Program& program) {
  std::vector<bool> has_log(program.tensors.size());
  std::vector<bool> is_normalised(program.tensors.size());
  for (const Statement& statement : program.statements) {
    if (!statement.nest || statement.nest->combine != Combine::Assign) continue;
    const Nest& nest = *statement.nest;
    const auto axes = [&](const Scalar& value) { return value.variables() & nest.long_axes(); };
    const auto is_log = [&](const Scalar& node) {
      return node.op() == Op::Log || (node.op() == Op::Load && has_log[statement.tensors[node.slot()]]);
    };
    const auto normalises = [&](const Scalar& node) {
      if (node.op() == Op::Load) return node.is_direct() && is_normalised[statement.tensors[node.slot()]];
      return node.op() == Op::Sub && axes(node[1]) != axes(node) && std::ranges::any_of(node[1].nodes(), is_log);
    };
    const auto nodes = nest.body.nodes();
    is_normalised[statement.tensors[0]] = std::ranges::any_of(nodes, normalises);
    has_log[statement.tensors[0]] = std::ranges::any_of(nodes, is_log);
  }
  return is_normalised;
}

/// Follows each input of floats or narrow integers through the pointwise operations that involve nothing else but
/// constants.
class InputUses {
 public:
  explicit InputUses(const Program& program)
      : program_(program),
        sources_(find_sources(program)),
        feeds_(feeding_exponentials(program)),
        is_log_probability_(log_probabilities(program)),
        inputs_(sources_.size(), none),
        masks_(sources_.size()),
        is_factor_(sources_.size()),
        is_compared_(sources_.size()),
        is_value_(sources_.size()),
        is_target_(sources_.size()) {
    for (TensorId id = 0; id < length(inputs_); ++id) {
      if (may_be_mask(program.tensors[id]) && !holds_flags(program.type(id).dtype)) inputs_[id] = id;
    }
    for (const Statement& statement : program.statements) {
      const auto is_input = [&](TensorId id) { return inputs_[id] != none; };
      if (statement.nest && std::ranges::any_of(statement.tensors, is_input)) visit(statement);
    }
  }

  MaskInput kind(TensorId id) const {
    if (inputs_[id] != id || is_factor_[id]) return MaskInput::No;
    const bool is_named = in_lower_case(program_.tensors[id].name).find("mask") != std::string::npos;
    if (is_named || (is_compared_[id] && !is_value_[id])) return std::max(masks_[id], MaskInput::Flags);
    if (!program_.tensors[id].resembles_mask) return masks_[id];
    return std::max(masks_[id], is_target_[id] ? MaskInput::Tested : MaskInput::Flags);
  }

 private:
  /// The one input that a value is made from, or `none`.
  TensorId input_of(const Statement& statement, const Scalar& value) const {
    if (value.op() == Op::Load && program_.tensors[statement.tensors[value.slot()]].role == Role::Input)
      return inputs_[statement.tensors[value.slot()]];
    TensorId found = none;
    for (const Scalar& load : value.loads()) {
      const TensorId tensor = statement.tensors[load.slot()];
      if (sources_[tensor] == Source::Constants) continue;
      if (inputs_[tensor] == none || !load.is_direct() || (found != none && found != inputs_[tensor])) return none;
      found = inputs_[tensor];
    }
    return found;
  }

  void note(TensorId input, MaskInput kind) { masks_[input] = std::max(masks_[input], kind); }

  void note_difference(const Statement& statement, const Scalar& difference) {
    for (const int side : {0, 1}) {
      const TensorId input = input_of(statement, difference[side]);
      if (input != none && difference[1 - side] == Scalar(1)) is_target_[input] = true;
    }
  }

  void note_product(const Statement& statement, const Scalar& product) {
    for (const int side : {0, 1}) {
      const TensorId input = input_of(statement, product[side]);
      const Scalar& other = product[1 - side];
      if (input == none || other.op() != Op::Load) continue;
      const TensorId weighed = statement.tensors[other.slot()];
      if (is_log_probability_[weighed] && program_.type(weighed).shape() == program_.type(input).shape())
        is_target_[input] = true;
    }
  }

  void visit(const Statement& statement) {
    const Nest& nest = *statement.nest;
    const TensorId target = statement.tensors[0];
    if (const auto product = contracted_factors(nest)) {
      for (const Scalar& factor : {product->left, product->right}) {
        if (const TensorId input = input_of(statement, factor); input != none) is_factor_[input] = true;
      }
    }
    for (const Scalar& node : nest.body.nodes()) {
      if (node.op() == Op::Sub) note_difference(statement, node);
      if (node.op() == Op::Mul) note_product(statement, node);
      const bool is_test = node.op() == Op::Eq || node.op() == Op::Ne;
      const bool is_score = feeds_[target] && (node.op() == Op::Add || node.op() == Op::Sub);
      if (!is_test && !is_score) continue;
      for (const int side : {0, 1}) {
        const TensorId input = input_of(statement, node[side]);
        if (input == none) continue;
        const Source other = source_of(node[1 - side], statement, sources_);
        // A vector that is added to scores is a layer's bias.
        const bool adds = other == Source::Data && input_of(statement, node[1 - side]) == none &&
                          program_.type(input).extents.size() >= 2;
        if (is_test ? other == Source::Constants : adds)
          note(input, is_test ? MaskInput::Tested : MaskInput::Penalties);
      }
    }
    const TensorId input = nest.combine == Combine::Assign ? input_of(statement, nest.body) : none;
    if (input == none) {
      for (const TensorId operand : statement.tensors) {
        if (inputs_[operand] != none) is_value_[inputs_[operand]] = true;
      }
    } else if (program_.type(target).dtype != DType::Bool) {
      inputs_[target] = input;
    } else {
      is_compared_[input] = true;
      if (nest.body.op() == Op::Load) note(input, MaskInput::Flags);
    }
  }

  const Program& program_;
  std::vector<Source> sources_;
  std::vector<bool> feeds_;
  std::vector<bool> is_log_probability_;
  std::vector<TensorId> inputs_;
  std::vector<MaskInput> masks_;
  std::vector<bool> is_factor_;
  /// With a constant.
  std::vector<bool> is_compared_;
  /// Its values, and not only tests of them, meet other tensors.
  std::vector<bool> is_value_;
  /// Of a loss. Binary ones weigh one term and their complement another, and a class needs all scores of its row.
  std::vector<bool> is_target_;
};

}  // namespace

std::vector<MaskInput> find_mask_inputs(const Program& program) {
  const InputUses uses(program);
  std::vector<MaskInput> kinds(program.tensors.size());
  for (TensorId id = 0; id < length(kinds); ++id) {
    const Tensor& tensor = program.tensors[id];
    const DType dtype = tensor.type->dtype;
    if (!tensor.is_external() || tensor.contents) continue;
    const bool is_flags = tensor.role == Role::Weight ? dtype == DType::Bool : holds_flags(dtype);
    kinds[id] = is_flags ? MaskInput::Flags : uses.kind(id);
  }
  return kinds;
}

std::vector<bool> indexing_kernels(const Program& program) {
  std::vector<bool> is_indexing(program.kernels.size());
  Memo<bool> indexes;
  for (const Statement& statement : program.statements) {
    const Nest* nest = statement.nest.get();
    if (nest != nullptr && indexes.get(Key() << nest, [&] { return nest->has_indirection(); }))
      is_indexing[statement.kernel] = true;
  }
  return is_indexing;
}

std::vector<bool> smoothing_tests(const Program& program) {
  std::vector<bool> is_label(program.tensors.size());
  std::vector<bool> is_test(program.tensors.size());
  for (const Statement& statement : program.statements) {
    if (!statement.nest) continue;
    const Scalar& body = statement.nest->body;
    if ((body.op() != Op::Ne && body.op() != Op::Eq) || !body[0].is_direct() ||
        body[1] != Scalar(default_ignored_label))
      continue;
    const TensorId labels = statement.tensors[body[0].slot()];
    is_test[statement.tensors[0]] = body.op() == Op::Eq && is_label[labels];
    if (body.op() == Op::Ne) is_label[labels] = true;
  }
  return is_test;
}

bool ignores_labels(const Program& program, const std::vector<bool>& is_indexing) {
  const auto is_forward_indexing = [&](const Statement& statement) {
    return statement.nest && is_indexing[statement.kernel] &&
           program.kernels[statement.kernel].phase() == TrainingPhase::Forward;
  };
  std::vector<const Statement*> tests;
  std::vector<bool> has_test(program.kernels.size());
  for (const Statement& statement : program.statements | std::views::filter(is_forward_indexing)) {
    const Scalar& body = statement.nest->body;
    if (body.op() != Op::Ne || !body[0].is_direct() || body[1].op() != Op::Constant) continue;
    if (body[1].constant() != default_ignored_label) return true;
    tests.push_back(&statement);
    has_test[statement.kernel] = true;
  }
  if (tests.empty()) return false;
  std::vector<bool> may_ignore;
  for (const Tensor& tensor : program.tensors) {
    const Shape shape = tensor.type->shape();
    may_ignore.push_back(tensor.role == Role::Input && !is_float(tensor.type->dtype) && shape.size() > 1 &&
                         volume(shape) > shape[0]);
  }
  for (const Statement& statement : program.statements | std::views::filter(is_forward_indexing)) {
    if (has_test[statement.kernel]) continue;
    for (const TensorId operand : statement.tensors) may_ignore[operand] = false;
  }
  for (TensorId id = 0; id < length(may_ignore); ++id) {
    if (program.tensors[id].resembles_mask && !is_float(program.type(id).dtype)) may_ignore[id] = true;
  }
  may_ignore = dependents(program, std::move(may_ignore));
  return std::ranges::any_of(tests, [&](const Statement* test) { return may_ignore[test->tensors[0]]; });
}

}  // namespace solbound
