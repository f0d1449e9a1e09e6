#include "solbound/ir/index_predicates.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "solbound/affine/range.h"
#include "solbound/ir/print.h"
#include "solbound/support/text.h"

namespace solbound {
namespace {

constexpr int corner_bits = 6;

/// What a value that no data flows into is at the corners of its nest.
struct Probe {
  std::array<double, 1 << corner_bits> at{};
  /// It depends on an axis or a size.
  bool is_positional = false;

  double low() const { return std::ranges::min(at); }
  double high() const { return std::ranges::max(at); }
};

Probe applied(Op op, const std::vector<Probe>& operands) {
  Probe result;
  Operands values{};
  for (std::size_t k = 0; k < operands.size(); ++k) {
    values[k] = operands[k].at.data();
    result.is_positional |= operands[k].is_positional;
  }
  info(op).apply(values, result.at.data(), result.at.size());
  return result;
}

/// Which of its pieces a piecewise operation is on.
std::optional<Probe> piece_of(Op op, const std::vector<Probe>& operands) {
  switch (op) {
    case Op::Lt:
    case Op::Le:
    case Op::Not:
    case Op::And:
    case Op::Or:
    case Op::Sign:
    case Op::SignBit:
    case Op::Floor:
    case Op::Ceil:
    case Op::Round:
    case Op::Trunc:
    case Op::BitAnd:
      return applied(op, operands);
    case Op::Abs:
      return applied(Op::SignBit, operands);
    case Op::Min:
      return applied(Op::Le, operands);
    case Op::Max:
      return applied(Op::Lt, operands);
    case Op::Mod:
    case Op::Fmod:
      return applied(Op::Floor, {applied(Op::Div, operands)});
    case Op::Eq:
    case Op::Ne: {
      const Probe difference = applied(Op::Sub, operands);
      Probe can_meet;
      can_meet.at[0] = difference.low() <= 0 && difference.high() >= 0 ? 1 : 0;
      return can_meet;
    }
    default:
      return std::nullopt;
  }
}

class PredicateFinder {
 public:
  explicit PredicateFinder(const Program& program)
      : program_(program),
        sizes_(size_values(program)),
        has_data_(program.data_tensors()),
        printer_(program),
        tensors_(program.tensors.size()) {}

  std::vector<IndexPredicate> run() {
    for (const Size& size : program_.sizes) add_quotients(size.value);
    for (const Tensor& tensor : program_.tensors) {
      for (const Index& extent : tensor.type->extents) add_quotients(extent);
    }
    for (const Statement& statement : program_.statements) {
      if (statement.nest) add_statement(statement);
    }
    return std::move(found_);
  }

 private:
  Index bound(const Index& index) const { return bind_sizes(index, sizes_); }

  void add(std::string what, double low, double high, double threshold) {
    found_.push_back({statement_ != nullptr ? statement_->offset : none, std::move(what), low, high, threshold});
  }

  static double number_in(const Index& index) { return std::abs(static_cast<double>(index.constant())); }

  void add_quotients(const Index& index) {
    for (const Index::Term& term : index.terms()) {
      if (!term.atom) continue;
      const auto& [kind, left, right] = *term.atom;
      add_quotients(left);
      add_quotients(right);
      if (kind == Atom::Kind::Product) continue;
      const Range range = range_of(bound(left) / bound(right), box_);
      add(text("'{}'", printer_.index(Index(Index::Term{1, -1, term.atom}))), static_cast<double>(range.low),
          static_cast<double>(range.high), std::max(number_in(left), number_in(right)));
    }
  }

  void add_statement(const Statement& statement) {
    statement_ = &statement;
    const Nest& written = *statement.nest;
    const Nest nest = written.map_indices([&](const Index& index) { return bound(index); });
    printer_.enter(written.axes);
    box_ = nest.box();
    for (Range& range : box_) range.high = std::max(range.low, range.high);
    double offsets = 0;
    for (const Axis& axis : written.axes)
      offsets = std::max(offsets, axis.extent.is_constant() ? 0 : number_in(axis.extent));
    add("this statement", 0, nest.domain().empty() ? 0 : 1, offsets);
    for (int k = 0; k < length(nest.guards); ++k) {
      Indices others = nest.guards;
      others[k] = -others[k] - 1;
      add(text("the guard '{}'", printer_.conditions({written.guards[k]})), 0,
          nest.rectangle().where(others).empty() ? 0 : 1, number_in(written.guards[k]) + 1);
    }
    written.map_indices([&](const Index& index) {
      add_quotients(index);
      return index;
    });
    probe(written.target);
    if (const std::optional<Probe> value = probe(written.body)) store(nest, *value);
  }

  void store(const Nest& nest, Probe value) {
    for (int k = 0; k < length(nest.axes) && nest.combine == Combine::Sum; ++k) {
      if (nest.axes[k].kind == AxisKind::Parallel || nest.axes[k].kind == AxisKind::Sequential) continue;
      for (double& each : value.at) each *= static_cast<double>(box_[k].size());
      value.is_positional = true;
    }
    const TensorId target = statement_->tensors[0];
    tensors_[target] = value;
    const DType dtype = program_.type(target).dtype;
    if (!value.is_positional || dtype == DType::Bool || dtype >= DType::F32) return;
    // Of two neighbours one is odd, which is what a type loses first.
    const auto is_lost = [&](double each) {
      const double whole = std::trunc(each);
      return std::isfinite(each) && whole != 0 &&
             (stored_as(dtype, whole) != whole || stored_as(dtype, whole - 1) != whole - 1);
    };
    add(text("the range of {}", name(dtype)), 0, std::ranges::any_of(value.at, is_lost) ? 1 : 0, 0);
  }

  Probe probe_index(const Index& index) const {
    Probe result{{}, !index.is_constant()};
    const Index value = bound(index);
    Shape point(box_.size());
    for (int corner = 0; corner < length(result.at); ++corner) {
      for (int k = 0; k < length(box_); ++k)
        point[k] = ((corner >> (k % corner_bits)) & 1) != 0 ? box_[k].high : box_[k].low;
      result.at[corner] = static_cast<double>(value.evaluate(point));
    }
    return result;
  }

  /// Nothing for a value that depends on data.
  std::optional<Probe> probe(const Scalar& value) {
    if (value.op() == Op::IndexValue) return probe_index(value.index());
    if (value.op() == Op::Constant) {
      Probe constant;
      constant.at.fill(value.constant());
      return constant;
    }
    std::vector<Probe> operands;
    for (const Scalar& operand : value.operands()) {
      if (const std::optional<Probe> known = probe(operand)) operands.push_back(*known);
    }
    if (value.op() == Op::Load) {
      const TensorId tensor = statement_->tensors[value.slot()];
      return has_data_[tensor] ? std::nullopt : tensors_[tensor];
    }
    if (operands.size() < value.operands().size()) return std::nullopt;
    Probe result = applied(value.op(), operands);
    if (!result.is_positional) return result;
    add_operation(value, operands);
    // Equality may hold between the corners, and what is built on it must see that.
    if ((value.op() == Op::Eq || value.op() == Op::Ne) && found_.back().high > 0)
      result.at.back() = value.op() == Op::Eq ? 1 : 0;
    return result;
  }

  void add_operation(const Scalar& value, const std::vector<Probe>& operands) {
    const std::optional<Probe> piece = piece_of(value.op(), operands);
    // A shift can hide a step in a smooth function, as in exp(i - 1000).
    if (!piece && value.op() != Op::Add && value.op() != Op::Sub) return;
    double threshold = 0;
    for (const Probe& operand : operands) {
      if (!operand.is_positional && std::isfinite(operand.at[0]))
        threshold = std::max(threshold, std::abs(operand.at[0]));
    }
    const Probe outcome = piece ? *piece : applied(Op::SignBit, {applied(value.op(), operands)});
    add(text("'{}'", printer_.scalar(value, statement_->tensors)), outcome.low(), outcome.high(), threshold);
  }

  const Program& program_;
  Indices sizes_;
  std::vector<bool> has_data_;
  Printer printer_;
  std::vector<std::optional<Probe>> tensors_;
  const Statement* statement_ = nullptr;
  Box box_;
  std::vector<IndexPredicate> found_;
};

}  // namespace

std::vector<IndexPredicate> find_index_predicates(const Program& program) { return PredicateFinder(program).run(); }

}  // namespace solbound
