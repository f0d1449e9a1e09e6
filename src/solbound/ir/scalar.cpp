#include "solbound/ir/scalar.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "solbound/support/hash.h"
#include "solbound/support/text.h"

namespace solbound {

struct Scalar::Node {
  Op op;
  double constant = 0;
  Index index;
  int slot = 0;
  std::vector<Scalar> operands;
  VariableMask variables = 0;
  bool has_loads = false;
  int depth = 0;
  /// As written out, with a shared node counted at each use.
  Int terms = 1;
  std::size_t hash = 0;
};

namespace {

/// Substitution shares nodes, so a short text can stand for an expression that no walk would finish.
constexpr Int max_written_terms = 100'000;

std::uint64_t pattern(double value) { return std::bit_cast<std::uint64_t>(value); }

void collect(const Scalar& node, std::vector<Scalar>& found) {
  if (std::ranges::find(found, node) != found.end()) return;
  if (!node.is_direct()) {
    for (const Scalar& operand : node.operands()) collect(operand, found);
  }
  found.push_back(node);
}

void collect_loads(const Scalar& node, std::vector<Scalar>& found) {
  const bool is_load = node.op() == Op::Load;
  if (!node.has_loads() || (is_load && std::ranges::find(found, node) != found.end())) return;
  for (const Scalar& operand : node.operands()) collect_loads(operand, found);
  if (is_load) found.push_back(node);
}

/// Empty if none differs, as is usual.
template <class Change>
std::vector<Scalar> changed_operands(const Scalar& node, const Change& change) {
  const std::vector<Scalar>& operands = node.operands();
  std::vector<Scalar> changed;
  for (int k = 0; k < length(operands); ++k) {
    Scalar operand = change(operands[k]);
    if (changed.empty()) {
      if (operand == operands[k]) continue;
      changed.reserve(operands.size());
      changed.assign(operands.begin(), operands.begin() + k);
    }
    changed.push_back(std::move(operand));
  }
  return changed;
}

}  // namespace

Scalar::Scalar(Node node) {
  node.variables = node.index.variables();
  node.has_loads = node.op == Op::Load;
  node.hash = mix(mix(mix(node.index.hash(), static_cast<int>(node.op)), pattern(node.constant)), node.slot);
  for (const Scalar& operand : node.operands) {
    node.variables |= operand.variables();
    node.has_loads |= operand.has_loads();
    node.depth = std::max(node.depth, operand.depth() + 1);
    node.hash = mix(node.hash, operand.hash());
    node.terms += operand.node_->terms;
  }
  if (node.terms > max_written_terms) fail("an expression grows to more than {} terms", max_written_terms);
  node_ = std::make_shared<const Node>(std::move(node));
}

Scalar::Scalar(double constant) : Scalar(Node{.op = Op::Constant, .constant = constant}) {}
Scalar::Scalar(Index index) : Scalar(Node{.op = Op::IndexValue, .index = std::move(index)}) {}
Scalar::Scalar(Op op, std::vector<Scalar> operands) : Scalar(Node{.op = op, .operands = std::move(operands)}) {}

Scalar Scalar::load(int slot, std::vector<Scalar> subscripts) {
  return Scalar(Node{.op = Op::Load, .slot = slot, .operands = std::move(subscripts)});
}

Scalar Scalar::load(int slot, const Indices& subscripts) {
  return load(slot, std::vector<Scalar>(subscripts.begin(), subscripts.end()));
}

Op Scalar::op() const { return node_->op; }
double Scalar::constant() const { return node_->constant; }
const Index& Scalar::index() const { return node_->index; }
int Scalar::slot() const { return node_->slot; }
const std::vector<Scalar>& Scalar::operands() const { return node_->operands; }
VariableMask Scalar::variables() const { return node_->variables; }
bool Scalar::has_loads() const { return node_->has_loads; }
int Scalar::depth() const { return node_->depth; }
std::size_t Scalar::hash() const { return node_->hash; }

bool Scalar::operator==(const Scalar& other) const {
  if (node_ == other.node_) return true;
  return hash() == other.hash() && op() == other.op() && pattern(constant()) == pattern(other.constant()) &&
         slot() == other.slot() && index() == other.index() && operands() == other.operands();
}

bool Scalar::is_direct() const {
  return op() == Op::Load && std::ranges::all_of(operands(), [](const Scalar& s) { return s.op() == Op::IndexValue; });
}

Indices Scalar::direct_subscripts() const {
  Indices indices;
  for (const Scalar& subscript : operands()) {
    if (subscript.op() == Op::IndexValue) indices.push_back(subscript.index());
  }
  return indices;
}

Scalar Scalar::rewrite(const std::function<Scalar(const Scalar&)>& change) const {
  std::vector<Scalar> rewritten =
      changed_operands(*this, [&](const Scalar& operand) { return operand.rewrite(change); });
  if (rewritten.empty()) return change(*this);
  return change(Scalar(Node{.op = op(), .slot = slot(), .operands = std::move(rewritten)}));
}

Scalar Scalar::map_indices(const std::function<Index(const Index&)>& change) const {
  if (op() == Op::IndexValue) {
    Index changed = change(index());
    return changed == index() ? *this : Scalar(std::move(changed));
  }
  std::vector<Scalar> mapped =
      changed_operands(*this, [&](const Scalar& operand) { return operand.map_indices(change); });
  return mapped.empty() ? *this : Scalar(Node{.op = op(), .slot = slot(), .operands = std::move(mapped)});
}

Scalar Scalar::substitute(const Indices& values) const {
  return map_indices([&](const Index& index) { return index.substitute(values); });
}

std::vector<Scalar> Scalar::nodes() const {
  std::vector<Scalar> found;
  collect(*this, found);
  return found;
}

std::vector<Scalar> Scalar::loads() const {
  std::vector<Scalar> found;
  collect_loads(*this, found);
  return found;
}

Scalar operator+(const Scalar& a, const Scalar& b) {
  if (a.is(0)) return b;
  return b.is(0) ? a : call(Op::Add, a, b);
}

Scalar operator*(const Scalar& a, const Scalar& b) {
  if (a.op() == Op::Constant && b.op() == Op::Constant) return a.constant() * b.constant();
  if (a.is(1)) return b;
  return b.is(1) ? a : call(Op::Mul, a, b);
}

Scalar operator-(const Scalar& a, const Scalar& b) { return b.is(0) ? a : call(Op::Sub, a, b); }
Scalar operator/(const Scalar& a, const Scalar& b) { return b.is(1) ? a : call(Op::Div, a, b); }
Scalar operator-(const Scalar& a) { return a.op() == Op::Constant ? Scalar(-a.constant()) : call(Op::Neg, a); }

Scalar select(const Scalar& condition, const Scalar& chosen, const Scalar& otherwise) {
  return {Op::Select, {condition, chosen, otherwise}};
}

Scalar less(const Scalar& a, const Scalar& b) { return call(Op::Lt, a, b); }
Scalar at_most(const Scalar& a, const Scalar& b) { return call(Op::Le, a, b); }
Scalar equal(const Scalar& a, const Scalar& b) { return call(Op::Eq, a, b); }
Scalar is_nan(const Scalar& a) { return call(Op::Ne, a, a); }
Scalar clamp(const Scalar& a, const Scalar& low, const Scalar& high) {
  return call(Op::Min, call(Op::Max, a, low), high);
}

}  // namespace solbound
