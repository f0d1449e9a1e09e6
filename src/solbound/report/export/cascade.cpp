#include "solbound/report/export/cascade.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <set>
#include <utility>

#include "solbound/support/text.h"

namespace solbound {
namespace {

bool has_division(const Index& index) { return innermost_division(index, ~VariableMask{0}).has_value(); }

Int lowest(const Set& set, int coordinate) {
  const auto low = [&](const Set::Piece& piece) { return piece.system.box[coordinate].low; };
  return low(*std::ranges::min_element(set.pieces(), {}, low));
}

class CascadeMaker {
 public:
  explicit CascadeMaker(Flattener& flattener)
      : flattener_(flattener), program_(flattener.program), graph_(flattener.graph), tensors_(flattener.tensors) {}

  Cascade run() {
    std::vector<std::span<const Einsum>> statements;
    for (const auto& cases : flattener_.statements()) {
      if (!is_left_out(cases[0])) statements.push_back(cases);
    }
    std::vector<int> writers_left(tensors_.size());
    for (const auto& cases : statements) ++writers_left[cases[0].tensors[0]];
    std::map<TensorId, std::vector<PlainEinsum>> writers;
    for (const auto& cases : statements) {
      const TensorId target = cases[0].tensors[0];
      writers[target].push_back(flattener_.flatten(cases));
      if (--writers_left[target] == 0) write(target, std::move(writers[target]), cases[0].form->nest()->combine);
    }
    find_users();
    require_order();
    stage_shared_inputs();
    find_users();
    split_ranks();
    for (int tensor = 0; tensor < length(tensors_); ++tensor) trim_ranks(tensor);
    std::vector<std::string> overall = notes();
    return {std::move(einsums_), std::move(overall)};
  }

 private:
  const std::string& name(int tensor) const { return tensors_[tensor].name; }

  bool is_left_out(const Einsum& einsum) {
    const Statement& statement = program_.statements[einsum.statement];
    const bool is_constant = program_.kernels[statement.kernel].kind == KernelKind::Constant;
    if (!is_constant && statement.nest) return false;
    if (!is_constant && (!einsum.form->operands().empty() || statement.call->builtin == Builtin::Opaque))
      flattener_.refuse(statement.kernel, text("calls the built-in {}", solbound::name(statement.call->builtin)));
    for (int slot = 0; slot < statement.outputs(); ++slot) made_without_data_.insert(einsum.tensors[slot]);
    return true;
  }

  static Set written_by(const PlainEinsum& einsum) { return einsum.iterations.image(einsum.accesses[0].subscripts); }

  void write(TensorId target, std::vector<PlainEinsum> writers, Combine combine) {
    Set written;
    for (const PlainEinsum& writer : writers) written = written | written_by(writer);
    TensorId base = program_.tensors[target].updates;
    if (base != none) base = graph_.original[base];
    if (base != none && graph_.demand[base] == nullptr) base = none;
    const Set needed = graph_.demand[target] == nullptr ? written : written | *graph_.demand[target];
    const bool passes_base = base != none && needed.size() > written.size();
    if (combine == Combine::Assign) {
      if (passes_base) {
        emit(merged(target, writers, base, needed));
      } else {
        emit(writers.size() == 1 ? std::move(writers[0]) : merged(target, writers, none, written));
      }
      return;
    }
    // Each statement adds to what the one before has left.
    for (PlainEinsum& writer : writers) {
      if (passes_base || written_by(writer).size() != written.size())
        flattener_.refuse(writer.kernel, text("accumulates into only a part of {}", name(target)));
      if (base != none) writer.add({base, writer.accesses[0].subscripts});
      base = writer.accesses[0].tensor = &writer == &writers.back() ? target : flattener_.derive(target, "partial");
      emit(std::move(writer));
    }
  }

  /// One einsum over the elements of a tensor that is assigned in parts.
  PlainEinsum merged(TensorId target, const std::vector<PlainEinsum>& writers, TensorId base, const Set& elements) {
    const int rank = length(tensors_[target].shape);
    PlainEinsum whole{writers.back().kernel, elements, tensors_[target].shape, std::string(rank, 'i')};
    whole.add({target, variables_from(0, rank)});
    if (base != none) whole.add({base, variables_from(0, rank)});
    for (const PlainEinsum& writer : writers) {
      Indices axes(writer.extents.size());
      for (int k = 0; k < rank; ++k) {
        const Index& subscript = writer.accesses[0].subscripts[k];
        if (subscript.is_constant()) continue;
        const Index::Term& term = subscript.terms()[0];
        if (subscript.terms().size() > 1 || term.atom || term.coefficient < 0)
          flattener_.refuse(writer.kernel, text("writes a reshaped or reversed part of {}", name(target)));
        // Each part is read from its start, since negative subscripts give a mapper negative tile sizes.
        axes[term.variable] = (Index::variable(k) - lowest(elements, k)) / term.coefficient;
      }
      for (const PlainAccess& read : part(writer.accesses, 1))
        whole.add({read.tensor, substitute(read.subscripts, axes)});
      for (const std::string& note : writer.notes) whole.note(note);
    }
    whole.note(
        text("Approximate: {} is written in parts. Here one einsum writes it and reads the operands of every part "
             "throughout, even past their ends.",
             name(target)));
    whole.fit();
    return whole;
  }

  void emit(PlainEinsum einsum) {
    if (einsum.accesses.size() == 1) {
      made_without_data_.insert(einsum.accesses[0].tensor);
      return;
    }
    std::set<int> seen;
    for (PlainAccess& read : std::span(einsum.accesses).subspan(1)) {
      if (!seen.insert(read.tensor).second) read.tensor = emit_copy(einsum, read);
    }
    flattener_.require_linear(einsum);
    einsums_.push_back(std::move(einsum));
  }

  /// The elements of a tensor that an einsum reads. All of them, if it is an approximate one that misses the tensor.
  Set read_by(const PlainEinsum& reader, const PlainAccess& read) const {
    const Set whole(box_of(tensors_[read.tensor].shape));
    const Set inside = reader.iterations.image(read.subscripts) & whole;
    return inside.empty() ? whole : inside;
  }

  PlainEinsum copy_of(int tensor, const Set& elements, std::string_view suffix, int kernel) {
    const int alias = flattener_.derive(tensor, suffix);
    const Shape& shape = tensors_[alias].shape;
    const Indices all = variables_from(0, length(shape));
    PlainEinsum copy{kernel, elements, shape, std::string(shape.size(), 'i'), {{alias, all}, {tensor, all}}};
    copy.fit();
    return copy;
  }

  /// An ordinary einsum: AccelForge's mapper fails on a copy operation whose two ends one einsum reads.
  int emit_copy(const PlainEinsum& reader, const PlainAccess& read) {
    PlainEinsum& copy = einsums_.emplace_back(copy_of(read.tensor, read_by(reader, read), "again", reader.kernel));
    copy.note(
        text("Approximate: the next einsum reads {} in more than one way, so it gets a copy.", name(read.tensor)));
    return copy.accesses[0].tensor;
  }

  void find_users() {
    users_.assign(tensors_.size(), {});
    for (int k = 0; k < length(einsums_); ++k) {
      for (const PlainAccess& access : einsums_[k].accesses) users_[access.tensor].push_back(k);
    }
  }

  PlainAccess& access_of(int user, int tensor) {
    return *std::ranges::find(einsums_[user].accesses, tensor, &PlainAccess::tensor);
  }

  /// A mapper fetches an input for each einsum that reads it. A copy of it can stay on chip between them.
  void stage_shared_inputs() {
    std::vector<std::vector<PlainEinsum>> before(einsums_.size());
    for (int tensor = 0; tensor < length(users_); ++tensor) {
      const std::vector<int>& users = users_[tensor];
      if (users.size() < 2 || einsums_[users[0]].accesses[0].tensor == tensor) continue;
      Set elements;
      for (const int user : users) elements = elements | read_by(einsums_[user], access_of(user, tensor));
      PlainEinsum& copy = before[users[0]].emplace_back(copy_of(tensor, elements, "held", einsums_[users[0]].kernel));
      copy.is_copy = true;
      copy.note(text("Several einsums read {}. This copy lets a mapper fetch it once.", name(tensor)));
      for (const int user : users) access_of(user, tensor).tensor = copy.accesses[0].tensor;
    }
    std::vector<PlainEinsum> readers = std::exchange(einsums_, {});
    for (std::size_t k = 0; k < readers.size(); ++k) {
      std::ranges::move(before[k], std::back_inserter(einsums_));
      einsums_.push_back(std::move(readers[k]));
    }
  }

  void require_order() const {
    for (int k = 0; k < length(einsums_); ++k) {
      const int target = einsums_[k].accesses[0].tensor;
      const std::vector<int>& users = users_[target];
      if (users[0] < k || std::ranges::count(users, k) > 1)
        flattener_.refuse(einsums_[users[0]].kernel,
                          text("reads {} before it is complete, as in a recurrence", name(target)));
    }
  }

  /// A mapper fuses along a rank only where an axis is its whole subscript. So `128 * h + d` becomes two ranks, which
  /// splits the axes of the tensor's other users, and then the ranks of their tensors.
  void split_ranks() {
    std::set<int> pending;
    for (int tensor = 0; tensor < length(tensors_); ++tensor) pending.insert(tensor);
    while (!pending.empty()) {
      const int tensor = pending.extract(pending.begin()).value();
      const auto splits = [&](const std::pair<int, Int>& at) { return split_rank(tensor, at.first, at.second); };
      if (std::ranges::none_of(digit_boundaries(tensor), splits)) continue;
      for (const int user : users_[tensor]) {
        for (const PlainAccess& access : einsums_[user].accesses) pending.insert(access.tensor);
      }
    }
  }

  /// The ranks and strides at which some subscript falls into a high and a low part.
  std::set<std::pair<int, Int>> digit_boundaries(int tensor) const {
    std::set<std::pair<int, Int>> found;
    for (const int user : users_[tensor]) {
      const Indices& subscripts = std::ranges::find(einsums_[user].accesses, tensor, &PlainAccess::tensor)->subscripts;
      for (int rank = 0; rank < length(subscripts); ++rank) {
        if (subscripts[rank].terms().size() < 2) continue;
        for (const Index::Term& term : subscripts[rank].terms()) {
          const Int stride = term.coefficient;
          const Int extent = tensors_[tensor].shape[rank];
          if (stride > 1 && stride < extent && extent % stride == 0 &&
              !has_division(simplify(subscripts[rank] / stride, box_of(einsums_[user].extents))))
            found.emplace(rank, stride);
        }
      }
    }
    return found;
  }

  bool split_rank(int tensor, int rank, Int stride) {
    std::vector<PlainEinsum> changed;
    for (const int user : users_[tensor]) {
      PlainEinsum& einsum = changed.emplace_back(einsums_[user]);
      const Box box = box_of(einsum.extents);
      Indices& subscripts = std::ranges::find(einsum.accesses, tensor, &PlainAccess::tensor)->subscripts;
      const Index whole = std::exchange(subscripts[rank], simplify(subscripts[rank] / stride, box));
      subscripts.insert(subscripts.begin() + rank + 1, simplify(whole % stride, box));
      if (!einsum.remove_divisions(false)) return false;
    }
    for (std::size_t k = 0; k < changed.size(); ++k) einsums_[users_[tensor][k]] = std::move(changed[k]);
    Shape& shape = tensors_[tensor].shape;
    shape[rank] /= stride;
    shape.insert(shape.begin() + rank + 1, stride);
    return true;
  }

  /// Removes the offsets that all users of a tensor share, and the ranks that nothing is then left of.
  void trim_ranks(int tensor) {
    std::vector<Indices*> all;
    all.reserve(users_[tensor].size());
    for (const int user : users_[tensor]) all.push_back(&access_of(user, tensor).subscripts);
    for (int rank = all.empty() ? -1 : length(*all[0]) - 1; rank >= 0; --rank) {
      const Int offset = (*all[0])[rank].constant();
      if (std::ranges::any_of(all, [&](const Indices* each) { return (*each)[rank].constant() != offset; })) continue;
      const bool is_fixed = std::ranges::all_of(all, [&](const Indices* each) { return (*each)[rank].is_constant(); });
      for (Indices* each : all) {
        (*each)[rank] = (*each)[rank] - offset;
        if (is_fixed) each->erase(each->begin() + rank);
      }
    }
  }

  std::vector<std::string> notes() const {
    std::vector<std::string> inputs;
    std::vector<std::string> equal;
    std::vector<std::string> read;
    inputs.reserve(made_without_data_.size());
    for (const int tensor : made_without_data_) inputs.push_back(name(tensor));
    for (const Kept& kept : graph_.kept) {
      const TensorId source = graph_.original[kept.tensor];
      const std::vector<int>& users = users_[source];
      if (source != kept.tensor) equal.push_back(text("{} (as {})", name(kept.tensor), name(source)));
      if (users.size() > 1 && einsums_[users[0]].accesses[0].tensor == source) read.push_back(name(source));
    }
    std::vector<std::string> found;
    const auto note = [&](std::string_view sentence, const std::vector<std::string>& names) {
      if (!names.empty()) found.push_back(text("{}: {}.", sentence, joined(names)));
    };
    note("Approximate: these are made without reading data, and are inputs to whatever reads them", inputs);
    note("Approximate: these results equal another tensor, and no einsum writes them again", equal);
    note("These results are also read, so a mapper takes them for intermediates unless main memory must keep them",
         read);
    return found;
  }

  Flattener& flattener_;
  const Program& program_;
  const EinsumGraph& graph_;
  std::vector<PlainTensor>& tensors_;
  std::vector<PlainEinsum> einsums_;
  std::set<int> made_without_data_;
  /// By tensor, the einsums that write or read it.
  std::vector<std::vector<int>> users_;
};

}  // namespace

Cascade make_cascade(Flattener& flattener) { return CascadeMaker(flattener).run(); }

}  // namespace solbound
