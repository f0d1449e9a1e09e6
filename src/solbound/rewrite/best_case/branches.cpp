#include "solbound/rewrite/best_case/branches.h"

#include <algorithm>
#include <map>

#include "solbound/einsum/product.h"
#include "solbound/einsum/sources.h"
#include "solbound/ir/degree.h"
#include "solbound/rewrite/algebra/monomial.h"

namespace solbound {
namespace {

/// A linear path from a tensor that is used more than once, or is not linear itself.
struct LinearBranch {
  TensorId fork;
  /// The statement that reads the fork.
  const Statement* first;
  int contractions = 0;
  Wide products = 0;
  /// The last tensor on the path that depends on no other fork.
  TensorId end = none;

  /// Layers in a row may cost more than they would multiplied out, so a single one is the safer measure.
  auto rank() const { return std::pair(contractions == 1, products); }
};

class BranchMerger {
 public:
  explicit BranchMerger(const Program& program)
      : program_(program),
        sources_(find_sources(program)),
        writers_(sources_.size(), none),
        is_private_(sources_.size(), true),
        branches_(sources_.size()) {
    std::vector<bool> is_read(sources_.size());
    for (int k = 0; k < length(program.statements); ++k) {
      const Statement& statement = program.statements[k];
      for (int slot = 0; slot < length(statement.tensors); ++slot) {
        const TensorId id = statement.tensors[slot];
        const bool is_output = slot < statement.outputs();
        if (is_output ? writers_[id] != none : is_read[id]) is_private_[id] = false;
        if (is_output) writers_[id] = k;
        is_read[id] = is_read[id] || !is_output;
      }
    }
    for (TensorId id = 0; id < length(sources_); ++id) {
      if (const TensorId base = program.tensors[id].updates; base != none) is_private_[id] = is_private_[base] = false;
    }
    for (const Result& result : program.all_results()) is_private_[result.tensor] = false;
  }

  std::optional<Program> run() {
    for (const Statement& statement : program_.statements) {
      if (is_linear(statement)) visit(statement);
    }
    return std::move(merged_);
  }

 private:
  bool is_linear(const Statement& statement) {
    const Nest* nest = statement.nest.get();
    if (nest == nullptr || nest->combine > Combine::Sum || sources_[statement.tensors[0]] != Source::Data) return false;
    const auto is_data = [&](int slot) { return sources_[statement.tensors[slot]] == Source::Data; };
    Key key;
    key << nest;
    for (int slot = 1; slot < length(statement.tensors); ++slot) key << Int{is_data(slot)};
    return statement.loop == none && linear_.get(key, [&] {
      return nest->target.is_direct() && std::ranges::all_of(nest->loads(), &Scalar::is_direct) &&
             degree_in(nest->body, is_data) == 1;
    });
  }

  static Set elements_read(const LinearBranch& branch) {
    Set read;
    const Nest& nest = *branch.first->nest;
    for (const Scalar& load : nest.loads()) {
      if (branch.first->tensors[load.slot()] == branch.fork)
        read = read | nest.domain().image(load.direct_subscripts());
    }
    return read;
  }

  static bool are_parallel(const LinearBranch& a, const LinearBranch& b) {
    return a.fork == b.fork &&
           (std::min(a.contractions, b.contractions) == 0 || !(elements_read(a) & elements_read(b)).empty());
  }

  /// Makes a tensor zero, with all that only it reads.
  void drop(TensorId id) {
    const Statement& writer = program_.statements[writers_[id]];
    const Shape shape = program_.type(id).shape();
    Nest zero{.target = Scalar::load(0, variables_from(0, length(shape)))};
    for (const Int extent : shape) zero.axes.push_back({AxisKind::Parallel, extent, ""});
    Statement& changed = (merged_ ? *merged_ : merged_.emplace(program_)).statements[writers_[id]];
    changed.nest = std::make_shared<const Nest>(std::move(zero));
    changed.tensors = {id};
    for (const TensorId operand : part(writer.tensors, 1)) {
      if (!branches_[operand].empty()) drop(operand);
    }
  }

  void join_branch(std::vector<LinearBranch>& known, LinearBranch added) {
    const auto same =
        std::ranges::find_if(known, [&](const LinearBranch& other) { return are_parallel(other, added); });
    if (same == known.end()) return known.push_back(added);
    if (same->rank() < added.rank()) std::swap(*same, added);
    if (added.contractions > 0) drop(added.end);
  }

  /// A layer whose result is used more than once stays, and takes in the smaller ones beside it.
  void merge_into_layers(std::vector<LinearBranch>& found) {
    for (const LinearBranch& branch : std::vector(found)) {
      const auto layer = branch.contractions == 0 ? layers_.find(branch.fork) : layers_.end();
      if (layer == layers_.end()) continue;
      std::erase_if(found, [&](const LinearBranch& other) {
        const bool is_merged =
            other.contractions > 0 && other.rank() < layer->second.rank() && are_parallel(other, layer->second);
        if (is_merged) drop(other.end);
        return is_merged;
      });
    }
  }

  void visit(const Statement& statement) {
    constexpr int most_branches = 16;
    const Nest& nest = *statement.nest;
    std::vector<Scalar> loads = nest.loads();
    std::erase_if(loads, [&](const Scalar& load) { return sources_[statement.tensors[load.slot()]] != Source::Data; });
    // The terms of an outer sum are not one layer.
    const auto is_aligned = [&](const Scalar& load) {
      return ((load.variables() ^ loads[0].variables()) & nest.long_axes()) == 0;
    };
    if (!std::ranges::all_of(loads, is_aligned)) return;
    std::vector<LinearBranch> found;
    for (const Scalar& load : loads) {
      const TensorId operand = statement.tensors[load.slot()];
      if (branches_[operand].empty()) join_branch(found, {operand, &statement});
      for (const LinearBranch& branch : branches_[operand]) join_branch(found, branch);
    }
    merge_into_layers(found);
    const TensorId target = statement.tensors[0];
    const bool contracts = contracted_factors(nest).has_value();
    if (length(found) > (contracts ? 1 : most_branches)) return;
    if (found.size() == 1) found[0].end = target;
    if (contracts) {
      ++found[0].contractions;
      found[0].products += volume(nest.box());
    }
    if (is_private_[target]) {
      branches_[target] = std::move(found);
    } else if (found.size() == 1 && found[0].contractions == 1) {
      layers_.emplace(target, found[0]);
    }
  }

  const Program& program_;
  std::vector<Source> sources_;
  std::vector<int> writers_;
  /// By tensor: one statement writes it, one reads it, and nothing else needs it.
  std::vector<bool> is_private_;
  /// By tensor: the branches that it is the sum of. None for a fork.
  std::vector<std::vector<LinearBranch>> branches_;
  /// The forks that are themselves one layer on another.
  std::map<TensorId, LinearBranch> layers_;
  Memo<bool> linear_;
  std::optional<Program> merged_;
};

}  // namespace

std::optional<Program> with_branches_merged(const Program& program) { return BranchMerger(program).run(); }

}  // namespace solbound
