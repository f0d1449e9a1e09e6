#include "solbound/ir/verify.h"

#include <algorithm>
#include <bit>

#include "solbound/ir/print.h"
#include "solbound/support/text.h"

namespace solbound {
namespace {

Combine combine_of(const Statement& statement) { return statement.nest ? statement.nest->combine : Combine::Assign; }

bool is_one_to_one(const Set& domain, const Indices& map) {
  VariableMask kept = 0;
  for (const Index& index : map) kept |= index.as_variable() < 0 ? 0 : index.variables();
  if (domain.empty() || kept == bit(length(domain.pieces()[0].system.box)) - 1) return true;
  const Set image = domain.image(map);
  return !image.exact() || image.size() == domain.size();
}

class Verifier {
 public:
  explicit Verifier(const Program& program)
      : program_(program), printer_(program), writers_(program.tensors.size()), written_(program.tensors.size()) {
    for (int k = 0; k < length(program.statements); ++k) {
      const Statement& statement = program.statements[k];
      for (const TensorId tensor : part(statement.tensors, 0, statement.outputs())) writers_[tensor].push_back(k);
    }
  }

  void run() {
    std::vector<bool> updated(program_.tensors.size());
    for (TensorId id = 0; id < length(program_.tensors); ++id) located(none, [&] { check_tensor(id, updated); });
    for (int k = 0; k < length(program_.statements); ++k)
      located(program_.statements[k].offset, [&] { check_statement(k); });
    for (const Result& result : program_.all_results()) located(result.offset, [&] { check_result(result); });
  }

 private:
  template <class Check>
  void located(int offset, const Check& check) const {
    try {
      check();
    } catch (const InputError& error) {
      if (!program_.source) throw;
      if (offset != none) program_.source->fail_at(offset, error.what());
      fail("{}: {}", program_.source->file, error.what());
    }
  }

  const std::string& name(TensorId tensor) const { return printer_.name(tensor); }

  /// How many loops two statements have in common.
  int shared_depth(int a, int b) const {
    const std::vector<int> left = program_.loop_path(program_.statements[a].loop);
    return static_cast<int>(std::ranges::mismatch(left, program_.loop_path(program_.statements[b].loop)).in1 -
                            left.begin());
  }

  void check_tensor(TensorId id, std::vector<bool>& updated) const {
    const Tensor& tensor = program_.tensors[id];
    const Shape shape = tensor.type->shape();
    if (std::ranges::any_of(shape, [](Int extent) { return extent < 0; }))
      fail("'{}' has the shape {}", name(id), shape_text(shape));
    if (const auto& scales = tensor.type->scales; scales && scales->group.constant() <= 0)
      fail("the scales of '{}' need a positive group size", name(id));
    tensor.type->bytes();
    if (tensor.updates == none) return;
    if (updated[tensor.updates]) fail("'{}' is updated twice; update its newest version", name(tensor.updates));
    updated[tensor.updates] = true;
    require_written(id);
    require_written(tensor.updates);
    const std::vector<int>& earlier = writers_[tensor.updates];
    if (!earlier.empty() && (earlier.back() >= writers_[id][0] || shared_depth(earlier.back(), writers_[id][0]) > 0)) {
      fail("'{}' must be complete, and its loop ended, before '{}' updates it", name(tensor.updates), name(id));
    }
  }

  void require_written(TensorId tensor) const {
    if (!program_.tensors[tensor].is_external() && writers_[tensor].empty()) fail("nothing writes '{}'", name(tensor));
  }

  void check_statement(int position) {
    const Statement& statement = program_.statements[position];
    for (const TensorId target : part(statement.tensors, 0, statement.outputs())) {
      if (program_.tensors[target].is_external()) {
        fail("'{0}' cannot be written; to change it in place, declare 'update {0}_new of {0}' and write that",
             name(target));
      }
      const Statement& first = program_.statements[writers_[target][0]];
      if (combine_of(first) != combine_of(statement))
        fail("the statements that write '{}' must all combine in the same way", name(target));
      if (writers_[target].size() > 1 && (statement.call || statement.nest->scan_axis() >= 0)) {
        fail("a scan or a built-in must be the only writer of '{}'", name(target));
      }
    }
    for (const TensorId operand : part(statement.tensors, statement.outputs())) require_written(operand);
    if (statement.call) {
      check_call(position);
      return;
    }
    const Nest& nest = *statement.nest;
    printer_.enter(nest.axes);
    const Set domain = nest.domain();
    narrow(domain.size());
    check_range(domain, nest.target, statement.tensors);
    check_writes(statement, domain);
    for (const Scalar& load : nest.loads()) {
      check_range(domain, load, statement.tensors);
      const std::vector<int>& writers = writers_[statement.tensors[load.slot()]];
      const auto has_ended = [&](int writer) { return writer < position && shared_depth(position, writer) == 0; };
      for (auto writer = std::ranges::partition_point(writers, has_ended); writer != writers.end(); ++writer) {
        if (reads_too_early(position, load, *writer))
          fail("{} is read before it is written", printer_.scalar(load, statement.tensors));
      }
    }
  }

  void check_call(int position) const {
    const Statement& statement = program_.statements[position];
    if (statement.loop != none) fail("a built-in cannot be called inside a loop");
    if (const auto form = shape_fault(*statement.call, program_.shapes(statement))) {
      fail("{} needs {}", solbound::name(statement.call->builtin), *form);
    }
    for (const TensorId input : part(statement.tensors, statement.outputs())) {
      if (!writers_[input].empty() && writers_[input].back() >= position)
        fail("'{}' is read before it is written", name(input));
    }
  }

  void check_range(const Set& domain, const Scalar& element, const std::vector<TensorId>& tensors) const {
    const Shape shape = program_.type(tensors[element.slot()]).shape();
    for (int k = 0; k < length(shape); ++k) {
      if (element[k].op() != Op::IndexValue) continue;
      const Index& subscript = element[k].index();
      const auto is_inside = [&](const Set::Piece& piece) {
        const Range range = range_of(subscript, piece.system.box);
        return range.low >= 0 && range.high < shape[k];
      };
      if (std::ranges::all_of(domain.pieces(), is_inside)) continue;
      if (domain.where({-subscript - 1}).empty() && domain.where({subscript - shape[k]}).empty()) continue;
      fail("in {}, subscript {} leaves the range 0 to {}", printer_.scalar(element, tensors), printer_.index(subscript),
           shape[k] - 1);
    }
  }

  void check_writes(const Statement& statement, const Set& domain) {
    const Nest& nest = *statement.nest;
    const TensorId target = statement.tensors[0];
    const VariableMask scans = nest.axes_of(AxisKind::Scan);
    if (nest.combine == Combine::Assign && (nest.reduction_axes() | scans) != 0)
      fail("a reduction or scan needs one of += *= max= min=");
    if (scans != 0 && (std::popcount(scans) > 1 || nest.reduction_axes() != 0 || !nest.target.is_direct() ||
                       program_.tensors[target].updates != none)) {
      fail("a scan has one scan axis, no reduction, and writes a new tensor at direct subscripts");
    }
    const bool is_product = nest.combine == Combine::Sum && nest.body.op() == Op::Mul;
    if (nest.axes_of(AxisKind::Contract) != 0 && !is_product) fail("a 'contract' axis needs the form target += a * b");
    if (!nest.target.is_direct()) return;
    const bool accumulates = nest.combine != Combine::Assign && scans == 0;
    const VariableMask revisiting = accumulates ? nest.reduction_axes() | nest.axes_of(AxisKind::Sequential) : 0;
    if (!is_one_to_one(domain, join(nest.target.direct_subscripts(), variables_in(revisiting)))) {
      fail("elements of '{}' are written more than once; every axis must be a subscript or be marked 'reduce'",
           name(target));
    }
    if (accumulates || writers_[target].size() == 1) return;
    const Set image = domain.image(nest.target.direct_subscripts());
    if (!(image & written_[target]).empty())
      fail("an earlier statement already writes some of these elements of '{}'", name(target));
    written_[target] = written_[target] | image;
  }

  /// Whether some element is written at or after the moment that `load` reads it.
  bool reads_too_early(int reader, const Scalar& load, int writer) const {
    const int depth = shared_depth(reader, writer);
    if (program_.statements[writer].call) return true;
    const Nest& reading = *program_.statements[reader].nest;
    const Nest& writing = *program_.statements[writer].nest;
    const Indices mine = variables_from(0, length(reading.axes));
    const Indices theirs = variables_from(length(mine), length(writing.axes));
    Set clashes = reading.domain().extended(writing.box()).preimage(theirs, writing.domain());
    for (int k = 0; k < length(load.operands()); ++k) {
      if (load[k].op() != Op::IndexValue || writing.target[k].op() != Op::IndexValue) continue;
      const Index distance = load[k].index() - writing.target[k].index().substitute(theirs);
      clashes = clashes.where({distance, -distance});
    }
    for (int k = 0; k < depth; ++k) {
      if (!clashes.where({theirs[k] - mine[k] - 1}).empty()) return true;
      clashes = clashes.where({theirs[k] - mine[k]});
    }
    return writer >= reader && !clashes.empty();
  }

  void check_result(const Result& result) {
    require_written(result.tensor);
    std::vector<Axis> axes;
    for (const Index& extent : result.extents) {
      if (extent.constant() < 0) fail("a result has a negative extent");
      axes.push_back({AxisKind::Parallel, extent, ""});
    }
    printer_.enter(axes);
    check_range(Set(box_of(constants(result.extents))), Scalar::load(0, result.subscripts), {result.tensor});
  }

  const Program& program_;
  Printer printer_;
  std::vector<std::vector<int>> writers_;
  std::vector<Set> written_;
};

}  // namespace

void verify(const Program& program) {
  const auto is_update = [](const Tensor& tensor) { return tensor.updates != none; };
  if (program.source && program.all_results().empty() && std::ranges::none_of(program.tensors, is_update)) {
    fail("{}: the program yields nothing; declare an 'output' or 'return' a tensor", program.source->file);
  }
  Verifier(program).run();
}

}  // namespace solbound
