#include "solbound/einsum/simplify.h"

#include <algorithm>
#include <charconv>
#include <numeric>
#include <utility>

#include "solbound/affine/effort.h"
#include "solbound/einsum/constant_masks.h"
#include "solbound/einsum/footprint.h"
#include "solbound/einsum/repeats.h"
#include "solbound/einsum/replicas.h"
#include "solbound/support/interrupt.h"

namespace solbound {
namespace {

constexpr int inlining_limit = 4;

/// The number after " #" in the label of a draw that the program makes again from the same state of its generator.
std::optional<Int> replayed_draw(const Call& call) {
  const std::size_t mark = call.label.rfind(" #");
  if (call.builtin != Builtin::Random || mark == std::string::npos) return std::nullopt;
  Int number = 0;
  const char* end = call.label.data() + call.label.size();
  const auto [stop, error] = std::from_chars(call.label.data() + mark + 2, end, number);
  return error == std::errc() && stop == end ? std::optional(number) : std::nullopt;
}

NestTraits find_traits(Pool& pool, const Nest& nest, const TensorType& type) {
  NestTraits traits;
  const Box box = nest.box();
  const Set domain = nest.domain();
  const Indices all_axes = variables_from(0, length(box));
  traits.defines_whole = nest.combine == Combine::Assign && nest.guards.empty() &&
                         nest.axes_of(AxisKind::Sequential) == 0 && nest.target == Scalar::load(0, all_axes) &&
                         box == box_of(type.shape());
  if (traits.defines_whole && nest.body.is_direct()) {
    const auto simplified = [&](const Scalar& load) {
      return load.map_indices([&](const Index& index) { return simplify(index, box); }).operands();
    };
    traits.is_plain_copy = simplified(nest.body) == simplified(nest.target);
    traits.replicates = domain.image(nest.body.direct_subscripts()).size() < domain.size();
  }
  const Scalar& body = nest.body;
  traits.may_stretch =
      !std::ranges::all_of(body.loads(), &Scalar::is_direct) || replicas_written(nest, {}, {}).has_value();
  traits.is_symmetric = is_commutative(body.op()) && body[0].is_direct() && body[0].slot() == 1 &&
                        body[1] == Scalar::load(2, body[0].operands()) && nest.target.is_direct();
  traits.product = contracted_factors(nest);
  if (traits.product) traits.nominal_points = nest.rectangle().size();
  Set written = footprint(domain, nest.target, type);
  // No region can say that, and to take it as none would leave an update's old values needed.
  if (written.empty() && !written.exact()) refuse_as_too_intricate();
  traits.written = pool.intern(std::move(written));
  return traits;
}

class Simplifier {
 public:
  Simplifier(Context& context, const Program& program, const std::vector<Precision>& precisions, ConstantMasks& masks)
      : context_(context),
        pool_(context.pool),
        program_(program),
        precisions_(precisions),
        tensors_(program.tensors.size()),
        masks_(masks) {
    graph_.original.resize(tensors_.size());
    std::iota(graph_.original.begin(), graph_.original.end(), 0);
    graph_.written.resize(tensors_.size());
    graph_.blocks.reserve(program.statements.size());
    graph_.einsums.reserve(program.statements.size());
    for (TensorId id = 0; id < length(tensors_); ++id) tensors_[id].type = pool_.intern(program.tensors[id].type);
    for (int k = 0; k < length(program.statements); ++k) {
      const Statement& statement = program.statements[k];
      for (int slot = 0; slot < statement.outputs(); ++slot) {
        TensorState& target = tensors_[statement.tensors[slot]];
        if (target.first_writer == none) target.first_writer = k;
        target.last_writer = k;
      }
    }
  }

  EinsumGraph run() {
    std::vector<Applied> applied;
    for (int first = 0; first < length(program_.statements);) {
      check_interrupt();
      Block block{first, block_end(first), length(graph_.einsums)};
      applied.clear();
      for (int k = first; k < block.end_statement; ++k) applied.push_back(apply(k));
      if (!merge_copy(block, applied[0]) && !merge_repeat(block, applied)) {
        for (int k = first; k < block.end_statement; ++k) emit(k, std::move(applied[k - first]));
        block.end_einsum = length(graph_.einsums);
        graph_.blocks.push_back(block);
      }
      first = block.end_statement;
    }
    return std::move(graph_);
  }

 private:
  /// A statement on merged tensors.
  struct Applied {
    const Nest* nest = nullptr;
    const NestTraits* traits = nullptr;
    std::vector<TensorId> tensors;
  };

  struct TensorState {
    const TensorType* type = nullptr;
    int first_writer = none;
    int last_writer = none;
    /// For readers so far. Until the last writer, this leaves out the elements that nothing has written yet.
    Facts facts = nullptr;
    Facts facts_with_unwritten = nullptr;
    /// The nest that defines the whole tensor, and the node that it became.
    const Nest* definition = nullptr;
    int definition_einsum = none;
    bool replicates = false;
  };

  int outermost_loop(int position) const {
    return position < length(program_.statements) ? program_.outermost_loop(program_.statements[position].loop) : none;
  }

  int block_end(int first) const {
    int end = first + 1;
    for (int k = first; k < end; ++k) {
      const Statement& statement = program_.statements[k];
      if (statement.nest) end = std::max(end, tensors_[statement.tensors[0]].last_writer + 1);
      if (statement.loop != none && outermost_loop(k) == outermost_loop(k + 1)) end = std::max(end, k + 2);
    }
    return end;
  }

  const NestTraits* traits(const Nest* nest, TensorId target) {
    const TensorType* type = tensors_[target].type;
    return &context_.traits.get(Key() << nest << type, [&] { return find_traits(pool_, *nest, *type); });
  }

  Applied apply(int position) {
    const Statement& statement = program_.statements[position];
    Applied applied{.tensors = statement.tensors};
    for (TensorId& tensor : applied.tensors) tensor = graph_.original[tensor];
    if (statement.call) {
      if (statement.call->builtin == Builtin::Empty) return applied;
      for (int slot = 0; slot < statement.outputs(); ++slot)
        graph_.written[applied.tensors[slot]] = pool_.whole(tensors_[applied.tensors[slot]].type);
      return applied;
    }
    const TensorId target = applied.tensors[0];
    applied.nest = pool_.intern(statement.nest);
    applied.traits = traits(applied.nest, target);
    graph_.written[target] = pool_.unite(graph_.written[target], applied.traits->written);
    if (applied.traits->is_symmetric && applied.tensors[2] < applied.tensors[1])
      std::swap(applied.tensors[1], applied.tensors[2]);
    if (!applied.traits->product && applied.nest->combine == Combine::Sum) find_product(position, applied);
    if (applied.traits->product && program_.kernels[statement.kernel].kind != KernelKind::Constant) {
      graph_.nominal_macs += Macs{narrow(applied.traits->nominal_points)};
    }
    return applied;
  }

  void inline_slot(Applied& applied, int slot) {
    const TensorState& source = tensors_[applied.tensors[slot]];
    const int first_slot = length(applied.tensors);
    applied.nest = context_.inlined.get(Key() << applied.nest << slot << source.definition << first_slot, [&] {
      return pool_.intern(inline_definition(*applied.nest, slot, *source.definition, first_slot));
    });
    applied.tensors = join(std::move(applied.tensors), part(graph_.einsums[source.definition_einsum].tensors, 1));
  }

  /// A norm sums its operand and also uses it, which is no multiply-then-sum.
  bool is_read_again_in_kernel(int position) const {
    const Statement& statement = program_.statements[position];
    for (int k = position + 1; k < length(program_.statements) && program_.statements[k].kernel == statement.kernel;
         ++k) {
      const std::vector<TensorId>& later = program_.statements[k].tensors;
      if (std::ranges::find_first_of(later.begin() + 1, later.end(), statement.tensors.begin() + 1,
                                     statement.tensors.end()) != later.end())
        return true;
    }
    return false;
  }

  /// Looks through casts and scales for the product that a sum adds up.
  void find_product(int position, Applied& applied) {
    Applied trial = applied;
    for (int step = 0; step < inlining_limit; ++step) {
      std::vector<Scalar> varying = factors(trial.nest->body);
      std::erase_if(varying,
                    [&](const Scalar& factor) { return (factor.variables() & trial.nest->reduction_axes()) == 0; });
      if (varying.size() != 1 || !varying[0].is_direct()) return;
      const Nest* definition = tensors_[trial.tensors[varying[0].slot()]].definition;
      if (definition == nullptr ||
          (definition->body.op() != Op::Load && definition->body.op() != Op::Mul && definition->body.op() != Op::Div))
        return;
      inline_slot(trial, varying[0].slot());
      trial.traits = traits(trial.nest, trial.tensors[0]);
      if (!trial.traits->product) continue;
      if (!is_read_again_in_kernel(position)) applied = std::move(trial);
      return;
    }
  }

  bool merge_copy(const Block& block, const Applied& applied) {
    if (block.end_statement != block.first_statement + 1 || applied.nest == nullptr || !applied.traits->is_plain_copy)
      return false;
    if (tensors_[applied.tensors[0]].type != tensors_[applied.tensors[1]].type) return false;
    graph_.original[applied.tensors[0]] = applied.tensors[1];
    return true;
  }

  bool is_uninitialised(TensorId tensor) const {
    const int writer = tensors_[tensor].first_writer;
    const Call* call = writer == none ? nullptr : program_.statements[writer].call.get();
    return call != nullptr && call->builtin == Builtin::Empty;
  }

  bool merge_repeat(const Block& block, const std::vector<Applied>& applied) {
    Key key;
    TensorId newest = none;
    bool is_opaque = false;
    for (int k = block.first_statement; k < block.end_statement; ++k) {
      const Statement& statement = program_.statements[k];
      if (statement.call && statement.call->builtin == Builtin::Opaque) {
        is_opaque = true;
        for (const char letter : statement.call->label) key << Int{letter};
      } else if (statement.call && statement.call->builtin <= Builtin::Empty) {
        const std::optional<Int> draw = replayed_draw(*statement.call);
        if (!draw || statement.outputs() != 1) return false;
        key << *draw;
      }
      const Applied& each = applied[k - block.first_statement];
      key << each.nest << (statement.call ? static_cast<Int>(statement.call->builtin) : none);
      for (const TensorId tensor : each.tensors) {
        if (tensors_[tensor].first_writer < block.first_statement) {
          key << tensor;
          newest = std::max(newest, tensor);
          continue;
        }
        const TensorId base = program_.tensors[tensor].updates;
        key << block.first_statement - tensors_[tensor].first_writer - 1 << tensors_[tensor].type
            << (base == none || is_uninitialised(base) ? none : graph_.original[base]) << Int{base == none};
      }
    }
    const int earlier = repeats_.earliest(key, newest, block.first_statement);
    // An opaque operator may give other values each time, but not where a backward pass recomputes it.
    if (earlier == block.first_statement || (is_opaque && (phase(earlier) != TrainingPhase::Forward ||
                                                           phase(block.first_statement) != TrainingPhase::Backward)))
      return false;
    for (int k = 0; k < length(applied); ++k) {
      const Statement& first = program_.statements[earlier + k];
      for (int slot = 0; slot < first.outputs(); ++slot)
        graph_.original[applied[k].tensors[slot]] = first.tensors[slot];
    }
    return true;
  }

  TrainingPhase phase(int statement) const { return program_.kernels[program_.statements[statement].kernel].phase(); }

  void emit(int position, Applied applied) {
    const Statement& statement = program_.statements[position];
    const bool is_contraction = applied.nest != nullptr && applied.traits->product;
    DType product_type = DType::F32;
    DType narrower_type = DType::F32;
    if (is_contraction) {
      const auto type_of = [&](const Scalar& left, const Scalar& right) {
        return contraction_type({left, right}, applied.tensors, precisions_, tensors_[applied.tensors[0]].type->dtype);
      };
      const auto& [left, right] = *applied.traits->product;
      product_type = type_of(left, right);
      narrower_type = std::ranges::min({product_type, type_of(left, left), type_of(right, right)}, {}, bits);
      // Reading through a copy that replicates shows which sums are the same.
      for (int slot = length(applied.tensors) - 1; slot > 0; --slot) {
        if (tensors_[applied.tensors[slot]].replicates) inline_slot(applied, slot);
      }
    }
    types_.clear();
    facts_.clear();
    operand_replicas_.clear();
    for (const TensorId tensor : applied.tensors) {
      const int slot = length(types_);
      types_.push_back(tensors_[tensor].type);
      const bool is_read = slot > 0 && statement.nest;
      facts_.push_back(is_read ? masks_.facts(*applied.nest, applied.tensors, slot, tensors_[tensor].facts) : nullptr);
      const auto replicas = is_read ? replicas_.find(tensor) : replicas_.end();
      operand_replicas_.push_back(replicas == replicas_.end() ? nullptr : &replicas->second);
    }
    const bool reads_replicas =
        std::ranges::any_of(operand_replicas_, [](const auto* each) { return each != nullptr; });
    if (is_contraction && reads_replicas) {
      applied.nest = first_readers_.get(with_operand_replicas(applied.nest), [&] {
        return pool_.intern(reading_first_replicas(*applied.nest, operand_replicas_));
      });
    }
    // What is lost of a constant stays marked, to be computed where it meets data.
    const bool is_constant = statement.nest && masks_.is_constant(applied.tensors[0]);
    const Unfollowed unfollowed = is_constant ? Unfollowed::Hides : masks_.unfollowed();
    const Cases& cases = statement.call
                             ? context_.known.of_call(*statement.call, types_)
                             : context_.known.specialise(applied.nest, types_, facts_, is_contraction, unfollowed);
    if (statement.nest) record(position, applied, cases);
    if (statement.nest && (reads_replicas || applied.traits->may_stretch)) record_replicas(position, applied, cases);
    bool applies_stand_in = false;
    for (int slot = 1; slot < length(facts_) && !is_constant; ++slot) {
      const int arrangement = facts_[slot] == nullptr ? 0 : facts_[slot]->front().arrangement;
      if (arrangement == 0) continue;
      if (std::ranges::count(cases.ignored, arrangement) > 0) masks_.prefer_in_place(arrangement);
      applies_stand_in |= arrangement == cases.stand_in.arrangement && masks_.is_constant(applied.tensors[slot]);
    }
    for (Form* form : cases.forms) {
      Einsum& einsum = graph_.einsums.emplace_back(Einsum{form, {}, position, product_type, narrower_type});
      einsum.tensors = form == cases.forms.back() ? std::exchange(applied.tensors, {}) : applied.tensors;
      einsum.cases = &cases;
      einsum.applies_stand_in = applies_stand_in;
    }
  }

  void record(int position, const Applied& applied, const Cases& cases) {
    TensorState& target = tensors_[applied.tensors[0]];
    if (position == target.first_writer) {
      const TensorId base = program_.tensors[applied.tensors[0]].updates;
      target.facts_with_unwritten = base == none ? context_.known.uniform(target.type, identity(applied.nest->combine))
                                                 : tensors_[graph_.original[base]].facts;
    }
    target.facts_with_unwritten = context_.known.after(target.facts_with_unwritten, cases);
    target.facts =
        position == target.last_writer ? target.facts_with_unwritten : context_.known.after(target.facts, cases);
    if (!applied.traits->defines_whole || cases.forms.empty()) return;
    target.definition = applied.nest;
    target.definition_einsum = length(graph_.einsums);
    target.replicates = applied.traits->replicates;
  }

  /// With the formula for each operand that has one for all of its elements.
  Nest with_known_positions(Nest nest) const {
    nest.body = nest.body.rewrite([&](const Scalar& load) {
      const Facts facts = load.is_direct() ? facts_[load.slot()] : nullptr;
      const bool is_known = facts != nullptr && size(facts->front().region) == volume(types_[load.slot()]->shape());
      return is_known ? facts->front().value.substitute(load.direct_subscripts()) : load;
    });
    return nest;
  }

  void record_replicas(int position, const Applied& applied, const Cases& cases) {
    const TensorState& target = tensors_[applied.tensors[0]];
    const bool is_only_writer =
        target.first_writer == target.last_writer && program_.tensors[applied.tensors[0]].updates == none;
    if (program_.statements[position].loop != none || cases.forms.empty() || cases.has_lost ||
        cases.stand_in.arrangement != 0 || (applied.nest->combine != Combine::Assign && !is_only_writer))
      return;
    const std::optional<Replicas>& found =
        written_replicas_.get(with_operand_replicas(&cases), [&] { return find_replicas(applied, cases); });
    if (found) replicas_[applied.tensors[0]].push_back(*found);
  }

  std::optional<Replicas> find_replicas(const Applied& applied, const Cases& cases) const {
    const bool is_one_case = cases.forms.size() == 1;
    const Nest nest = is_one_case ? *cases.forms[0]->nest() : with_known_positions(*applied.nest);
    if (is_one_case ? size(cases.forms[0]->domain()) != volume(nest.box()) : !nest.guards.empty()) return std::nullopt;
    return replicas_written(nest, types_, operand_replicas_);
  }

  /// Names a computation on a shared object and on what the operands repeat.
  Key with_operand_replicas(const void* shared) const {
    Key key;
    key << shared;
    for (const std::vector<Replicas>* parts : operand_replicas_) {
      key << (parts == nullptr ? 0 : length(*parts));
      for (int k = 0; parts != nullptr && k < length(*parts); ++k) {
        const auto& [box, block, period] = (*parts)[k];
        for (int axis = 0; axis < length(box); ++axis)
          key << box[axis].low << box[axis].high << block[axis] << period[axis];
      }
    }
    return key;
  }

  Context& context_;
  Pool& pool_;
  const Program& program_;
  const std::vector<Precision>& precisions_;
  std::vector<TensorState> tensors_;
  ConstantMasks& masks_;
  std::unordered_map<TensorId, std::vector<Replicas>> replicas_;
  Memo<const Nest*> first_readers_;
  Memo<std::optional<Replicas>> written_replicas_;
  Repeats repeats_{length(tensors_)};
  EinsumGraph graph_;
  Form::Types types_;
  std::vector<Facts> facts_;
  OperandReplicas operand_replicas_;
};

}  // namespace

EinsumGraph simplify(Context& context, const Program& program, const std::vector<Precision>& precisions,
                     ConstantMasks& masks) {
  return Simplifier(context, program, precisions, masks).run();
}

}  // namespace solbound
