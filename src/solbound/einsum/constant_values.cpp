#include "solbound/einsum/constant_values.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "solbound/exec/execute.h"
#include "solbound/support/hash.h"

namespace solbound {
namespace {

constexpr Int most_elements = Int{1} << 28;
constexpr Int slab_elements = Int{1} << 20;
constexpr double most_points = 0x1p30;
constexpr double most_bytes = 0x1p30;

/// In row-major order.
void add_slabs(Box box, int axis, std::vector<Box>& slabs) {
  if (volume(box) <= slab_elements) return slabs.push_back(std::move(box));
  const Range range = box[axis];
  const Int step = std::max<Int>(1, slab_elements / narrow(volume(box) / range.size()));
  for (Int low = range.low; low <= range.high; low += step) {
    box[axis] = {low, std::min(low + step - 1, range.high)};
    add_slabs(box, axis + 1, slabs);
  }
}

Shape extents_of(const Box& box) {
  Shape shape;
  for (const Range& range : box) shape.push_back(narrow(range.size()));
  return shape;
}

/// The points of a nest that write within `written`, where each subscript of its target is an axis or zero.
Box points_writing(const Nest& nest, const Box& written) {
  Box points = nest.box();
  const Indices subscripts = nest.target.direct_subscripts();
  for (int k = 0; k < length(subscripts); ++k) {
    if (!subscripts[k].is_constant()) points[subscripts[k].as_variable()] = written[k];
  }
  return points;
}

/// The nest over `points`, on tensors that each hold one box of their elements.
Nest cropped(const Nest& nest, const Box& points, const std::vector<Box>& held) {
  Indices moved;
  for (int k = 0; k < length(points); ++k) moved.push_back(Index::variable(k) + points[k].low);
  Nest result = nest.map_indices([&](const Index& index) { return index.substitute(moved); });
  for (int k = 0; k < length(points); ++k) result.axes[k].extent = narrow(points[k].size());
  const auto shift = [&](const Scalar& node) {
    if (!node.is_direct()) return node;
    Indices subscripts = node.direct_subscripts();
    for (int k = 0; k < length(subscripts); ++k) subscripts[k] = subscripts[k] - held[node.slot()][k].low;
    return Scalar::load(node.slot(), subscripts);
  };
  result.target = result.target.rewrite(shift);
  result.body = result.body.rewrite(shift);
  return result;
}

double points_of(const ExecutionCost& cost) { return cost.products + cost.other_points; }

}  // namespace

/// A program that makes one box of the tensor. Its tensors are those of `held`, in order, each cut down to its box.
struct ConstantValues::Slice {
  Program program;
  std::map<TensorId, Box> held;
};

ConstantValues::ConstantValues(const Program& program, TensorId tensor)
    : program_(program), tensor_(tensor), writers_{{tensor, 0}} {
  if (program.tensors[tensor].is_external()) return;
  for (const Statement& statement : program.statements | std::views::reverse) {
    const auto outputs = std::span(statement.tensors).first(statement.outputs());
    if (std::ranges::none_of(outputs, [&](TensorId each) { return writers_.contains(each); })) continue;
    statements_.push_back(&statement);
    for (const TensorId output : outputs) ++writers_[output];
    for (TensorId used : statement.tensors) {
      for (; used != none; used = program.tensors[used].updates) writers_.emplace(used, 0);
    }
  }
}

bool ConstantValues::has_ranges() const {
  return std::ranges::any_of(writers_, [&](const auto& entry) {
    const auto& contents = program_.tensors[entry.first].contents;
    return contents && !contents->picks.empty() && contents->values.size() > 2;
  });
}

bool ConstantValues::can_slice(const Statement& statement) const {
  const TensorId target = statement.tensors[0];
  if (!statement.nest || writers_.at(target) != 1 || program_.tensors[target].updates != none) return false;
  const Nest& nest = *statement.nest;
  if (!nest.target.is_direct() || nest.scan_axis() >= 0 || volume(nest.box()) == 0) return false;
  const Indices subscripts = nest.target.direct_subscripts();
  const Indices& extents = program_.type(target).extents;
  VariableMask seen = 0;
  for (int k = 0; k < length(subscripts); ++k) {
    if (subscripts[k] == 0 && extents[k] == 1) continue;
    const int axis = subscripts[k].as_variable();
    if (axis < 0 || (seen & bit(axis)) != 0 || nest.axes[axis].extent != extents[k]) return false;
    seen |= bit(axis);
  }
  return true;
}

ConstantValues::Slice ConstantValues::slice(const Box& box) const {
  Slice made{.program = {.kernels = {Kernel{}}}, .held = {{tensor_, box}}};
  const auto hold_whole = [&](TensorId id) {
    for (; id != none; id = program_.tensors[id].updates) made.held[id] = box_of(program_.type(id).shape());
  };
  for (const Statement* statement : statements_) {
    if (can_slice(*statement) && made.held.contains(statement->tensors[0])) {
      const Box points = points_writing(*statement->nest, made.held.at(statement->tensors[0]));
      for (const Scalar& load : statement->nest->loads()) {
        const TensorId id = statement->tensors[load.slot()];
        Box read = box_of(program_.type(id).shape());
        if (!load.is_direct() || volume(read) <= slab_elements) {
          hold_whole(id);
          continue;
        }
        const auto before = made.held.find(id);
        for (int k = 0; k < length(read); ++k) {
          const Range range = range_of(load[k].index(), points);
          read[k] = {std::clamp<Int>(range.low, 0, read[k].high), std::clamp<Int>(range.high, 0, read[k].high)};
          if (before != made.held.end())
            read[k] = {std::min(read[k].low, before->second[k].low), std::max(read[k].high, before->second[k].high)};
        }
        made.held[id] = std::move(read);
      }
      for (const TensorId id : statement->tensors) made.held.try_emplace(id, box_of(program_.type(id).shape()));
    } else {
      std::ranges::for_each(statement->tensors, hold_whole);
    }
  }
  std::map<TensorId, TensorId> numbers;
  for (const auto& [id, held] : made.held) {
    const Tensor& tensor = program_.tensors[id];
    numbers[id] = length(made.program.tensors);
    made.program.tensors.push_back({make_type(tensor.type->dtype, extents_of(held)),
                                    tensor.is_external() ? tensor.role : Role::Temp,
                                    tensor.updates == none ? none : numbers.at(tensor.updates), tensor.name});
  }
  for (const Statement* statement : statements_ | std::views::reverse) {
    Statement& own = made.program.statements.emplace_back(Statement{statement->nest, statement->call, {}, 0});
    std::vector<Box> held;
    for (const TensorId id : statement->tensors) {
      own.tensors.push_back(numbers.at(id));
      held.push_back(made.held.at(id));
    }
    if (can_slice(*statement))
      own.nest = std::make_shared<const Nest>(cropped(*own.nest, points_writing(*own.nest, held[0]), held));
  }
  Result& result = made.program.results.emplace_back(Result{numbers.at(tensor_)});
  for (int k = 0; k < length(box); ++k) {
    result.extents.emplace_back(narrow(box[k].size()));
    result.subscripts.push_back(Index::variable(k) + (box[k].low - made.held.at(tensor_)[k].low));
  }
  return made;
}

Values ConstantValues::stored(TensorId tensor, const Box& box, Probe probe) const {
  const Contents& contents = *program_.tensors[tensor].contents;
  std::array<Values, 2> choices;
  for (int kind = 0; kind < 2 && !contents.picks.empty(); ++kind) {
    const double low = contents.values[kind];
    const double high = contents.values[contents.values.size() - 2 + kind];
    choices[kind] = {probe == Probe::Highest ? high : low};
    if (probe != Probe::Mixed || low == high) continue;
    Values named{0, high};
    for (const Statement* statement : statements_) {
      for (const Scalar& node : statement->nest ? statement->nest->body.nodes() : std::vector<Scalar>{}) {
        if (node.op() == Op::Constant) named.insert(named.end(), {node.constant(), -node.constant()});
      }
    }
    std::ranges::copy_if(named, std::back_inserter(choices[kind]), [&](double x) { return low < x && x <= high; });
  }
  const Shape strides = dense_strides(program_.type(tensor).shape());
  Values values;
  values.reserve(narrow(volume(box)));
  const auto fill = [&](const auto& self, int axis, Int address) -> void {
    if (axis < length(box)) {
      for (Int k = box[axis].low; k <= box[axis].high; ++k) self(self, axis + 1, address + (k * strides[axis]));
    } else if (contents.picks.empty()) {
      values.push_back(contents.values[address]);
    } else {
      const Values& among = choices[static_cast<int>(contents.picks[address])];
      values.push_back(among.size() == 1 ? among[0] : among[mix(0, address) % among.size()]);
    }
  };
  fill(fill, 0, 0);
  return values;
}

bool ConstantValues::evaluate(const Box& box, Probe probe, const std::function<void(const Values&)>& take) const {
  if (volume(box) > most_elements) return false;
  std::vector<Box> slabs;
  add_slabs(box, 0, slabs);
  const ExecutionCost whole = execution_cost(slice(box).program);
  ExecutionCost each = execution_cost(slice(slabs.back()).program);
  if (const ExecutionCost first = execution_cost(slice(slabs[0]).program); points_of(first) > points_of(each))
    each = first;
  // What cannot be sliced is made again for each slab.
  if (whole.peak_bytes <= std::min(most_bytes, 4 * each.peak_bytes) ||
      (whole.peak_bytes <= most_bytes && points_of(each) * length(slabs) > 2 * points_of(whole))) {
    slabs = {box};
    each = whole;
  }
  if (points_of(each) * length(slabs) > most_points || each.peak_bytes > most_bytes) return false;
  for (const Box& slab : slabs) {
    const Slice made = slice(slab);
    std::map<TensorId, Values> feeds;
    TensorId number = 0;
    for (const auto& [id, held] : made.held) {
      if (program_.tensors[id].contents) feeds[number] = stored(id, held, probe);
      ++number;
    }
    try {
      take(execute(made.program, std::move(feeds)).results[0]);
    } catch (const InputError&) {
      // A gather may be out of range where a select discards it.
      return false;
    }
  }
  return true;
}

}  // namespace solbound
