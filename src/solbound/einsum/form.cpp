#include "solbound/einsum/form.h"

#include <algorithm>
#include <map>

#include "solbound/einsum/footprint.h"
#include "solbound/einsum/product.h"

namespace solbound {
namespace {

/// The operations that cost something. Selects are free, and so are addresses and what indices alone decide.
void collect_arithmetic(const Scalar& node, std::vector<Scalar>& found) {
  if (!is_operation(node.op()) || !node.has_loads() || std::ranges::find(found, node) != found.end()) return;
  for (const Scalar& operand : node.operands()) collect_arithmetic(operand, found);
  if (node.op() != Op::Select) found.push_back(node);
}

}  // namespace

Form::Form(Pool& pool, const Nest* nest, Region domain, Types types, bool is_contraction)
    : pool_(pool), nest_(nest), domain_(domain), types_(std::move(types)) {
  for (const Scalar& load : nest->loads()) {
    if (std::ranges::find(operands_, load.slot()) == operands_.end()) operands_.push_back(load.slot());
  }
  if (!is_contraction) return;
  ProductIdentity identity = product_identity(*nest);
  pattern_ = pool.intern(std::move(identity.pattern));
  product_key_ = std::move(identity.key);
}

Form::Form(Pool& pool, const Call& call, Types types) : pool_(pool), types_(std::move(types)) {
  std::vector<Shape> shapes;
  for (const TensorType* type : types_) shapes.push_back(type->shape());
  for (int slot = call.outputs; slot < length(shapes); ++slot) operands_.push_back(slot);
  batch_rank_ = batch_rank(call.builtin, shapes);
  operations_per_row_ = operations_per_row(call, shapes);
  domain_ = pool.intern(Set(batch_rank_ == 0 ? Box{} : box_of(part(shapes[0], 0, batch_rank_))));
}

Region Form::iterations(Region demand) {
  if (demand == nullptr || domain_ == nullptr) return nullptr;
  if (const auto known = iterations_.find(demand); known != iterations_.end()) return known->second;
  const auto find = [&] {
    if (nest_ == nullptr) return pool_.intern(demand->image(variables_from(0, batch_rank_)));
    if (demand == pool_.whole(types_[0])) return domain_;
    const Shape shape = types_[0]->shape();
    const int scan = nest_->scan_axis();
    if (scan < 0) return pool_.intern(iterations_writing(*domain_, nest_->target, shape, *demand));
    return pool_.intern(iterations_writing(nest_->domain(), nest_->target, shape, *demand).closed_downward(scan) &
                        *domain_);
  };
  return iterations_.emplace(demand, find()).first->second;
}

const Effect& Form::effect(Region iterations) {
  if (const auto known = effects_.find(iterations); known != effects_.end()) return known->second;
  Effect effect;
  if (iterations != nullptr) effect = nest_ != nullptr ? nest_effect(*iterations) : call_effect(*iterations);
  effect.iterations = iterations;
  effect.reads.resize(types_.size());
  return effects_.emplace(iterations, std::move(effect)).first->second;
}

Effect Form::nest_effect(const Set& iterations) const {
  Effect effect{.reads = std::vector<Region>(types_.size()),
                .vector_ops = count_vector_ops(iterations),
                .has_indirection = !nest_->target.is_direct()};
  for (const Scalar& load : nest_->loads()) {
    Region& read = effect.reads[load.slot()];
    const TensorType* type = types_[load.slot()];
    // Indices that fold to constants were never checked against the tensor.
    read = pool_.unite(read, pool_.intersect(pool_.intern(footprint(iterations, load, *type)), pool_.whole(type)));
    effect.has_indirection |= !load.is_direct() && !type->routing;
  }
  if (pattern_ != nullptr) effect.products = pool_.intern(iterations.image(product_key_));
  return effect;
}

Effect Form::call_effect(const Set& rows) const {
  Effect effect{.reads = std::vector<Region>(types_.size()), .vector_ops = {narrow(rows.size() * operations_per_row_)}};
  for (const int slot : operands_)
    effect.reads[slot] = pool_.intern(rows.extended(box_of(part(types_[slot]->shape(), batch_rank_))));
  return effect;
}

// Each operation is counted over the axes that it depends on, as if hoisted out of the others.
VectorOps Form::count_vector_ops(const Set& iterations) const {
  std::vector<Scalar> operations;
  for (const Scalar& value : pattern_ != nullptr ? factors(nest_->body) : std::vector{nest_->body})
    collect_arithmetic(value, operations);
  std::map<VariableMask, Int> counts;
  for (const Scalar& operation : operations) ++counts[operation.variables()];
  if (nest_->combine != Combine::Assign && pattern_ == nullptr) ++counts[nest_->body.variables()];
  VectorOps total;
  for (const auto& [axes, count] : counts)
    total += VectorOps{narrow(size(pool_.intern(iterations.image(variables_in(axes)))) * count)};
  return total;
}

}  // namespace solbound
