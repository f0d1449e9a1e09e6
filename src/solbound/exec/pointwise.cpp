#include <algorithm>
#include <cmath>

#include "solbound/exec/run.h"
#include "solbound/support/interrupt.h"
#include "solbound/support/text.h"

namespace solbound {
namespace {

constexpr Int tile_points = 1024;

/// The axes that vary, those that step farthest through memory first.
std::vector<int> axis_order(const Nest& nest, const Box& box, const std::vector<Buffer>& buffers) {
  Shape corner;
  std::vector<int> order;
  for (int axis = 0; axis < length(box); ++axis) {
    corner.push_back(box[axis].low);
    if (box[axis].size() > 1) order.push_back(axis);
  }
  Shape steps(box.size());
  for (const Scalar& load : join(nest.loads(), {nest.target})) {
    const Index address = direct_address(load, buffers[load.slot()].shape, box);
    for (const int axis : order)
      steps[axis] += std::abs(address.evaluate(with(corner, axis, corner[axis] + 1)) - address.evaluate(corner));
  }
  std::ranges::stable_sort(order, std::greater(), [&](int axis) { return steps[axis]; });
  return order;
}

class Interpreter {
 public:
  Interpreter(const Nest& nest, const System& domain, const std::vector<Buffer>& buffers, const std::vector<int>& order,
              int split)
      : nest_(nest),
        buffers_(buffers),
        rows_(domain.box, part(order, 0, split)),
        columns_(domain.box, part(order, split)),
        mask_(domain.guards, rows_, columns_) {
    // The target comes last, after the values that its subscripts need.
    std::vector<Scalar> nodes = call(Op::Add, nest.body, nest.target).nodes();
    nodes.pop_back();
    const auto number = [&](const Scalar& node) {
      return static_cast<int>(std::ranges::find(nodes, node) - nodes.begin());
    };
    for (const Scalar& node : nodes) {
      Step& step = steps_.emplace_back(Step{node, {}, length(indices_), Values(tile_points, node.constant())});
      for (const Scalar& operand : node.operands()) step.operands.push_back(number(operand));
      if (node.op() == Op::IndexValue) indices_.emplace_back(simplify(node.index(), domain.box), rows_, columns_);
      if (node.op() == Op::Load)
        indices_.emplace_back(direct_address(node, buffers[node.slot()].shape, domain.box), rows_, columns_);
    }
    body_ = number(nest.body);
    if (nest.scan_axis() >= 0) prepare_scan(domain.box);
  }

  void run() {
    for (Int column = 0; column < columns_.total(); column += tile_points) {
      columns_.move_to(column, tile_points);
      mask_.update_columns();
      for (TileIndex& index : indices_) index.update_columns();
      for (Int first = 0; first < rows_.total(); first += tile_points) {
        rows_.move_to(first, tile_points);
        mask_.update_rows();
        for (TileIndex& index : indices_) index.update_rows();
        for (Int row = 0; row < rows_.size(); ++row) run_row(row);
      }
    }
  }

 private:
  struct Step {
    Scalar node;
    std::vector<int> operands;
    int index;
    Values values;
  };

  void prepare_scan(const Box& box) {
    Indices point;
    Shape extents;
    for (int axis = 0; axis < length(box); ++axis) {
      if (axis == nest_.scan_axis()) continue;
      point.push_back(Index::variable(axis) - box[axis].low);
      extents.push_back(narrow(box[axis].size()));
    }
    carries_.assign(volume(extents), identity(nest_.combine));
    indices_.emplace_back(simplify(flatten(point, extents), box), rows_, columns_);
  }

  void run_row(Int row) {
    check_interrupt();
    const std::vector<Int>& signs = mask_.row(row);
    for (std::size_t k = 0; k + 1 < steps_.size(); ++k) {
      Step& step = steps_[k];
      if (step.node.op() == Op::Load) {
        load(step, row, signs);
      } else if (step.node.op() == Op::IndexValue) {
        indices_[step.index].row(row, addresses_);
        std::ranges::transform(addresses_, step.values.begin(), [](Int value) { return static_cast<double>(value); });
      } else if (step.node.op() != Op::Constant) {
        Operands operands{};
        for (std::size_t n = 0; n < step.operands.size(); ++n) operands[n] = steps_[step.operands[n]].values.data();
        info(step.node.op()).apply(operands, step.values.data(), signs.size());
      }
    }
    store(row, signs);
  }

  void locate(const Step& step, Int row, const std::vector<Int>& signs) {
    indices_[step.index].row(row, addresses_);
    if (step.node.is_direct()) return;
    const Shape& shape = buffers_[step.node.slot()].shape;
    const Shape strides = dense_strides(shape);
    for (int axis = 0; axis < length(shape); ++axis) {
      if (step.node[axis].op() == Op::IndexValue) continue;
      for (std::size_t k = 0; k < signs.size(); ++k) {
        if (signs[k] < 0) continue;
        const double subscript = steps_[step.operands[axis]].values[k];
        if (std::isnan(subscript) || subscript < 0 || subscript >= static_cast<double>(shape[axis])) {
          fail("an indirect subscript is {}, outside an axis of {} elements", subscript, shape[axis]);
        }
        addresses_[k] += static_cast<Int>(subscript) * strides[axis];
      }
    }
  }

  void load(Step& step, Int row, const std::vector<Int>& signs) {
    const double* data = buffers_[step.node.slot()].data;
    const Int start = mask_.is_trivial() && step.node.is_direct() ? indices_[step.index].contiguous_start(row) : -1;
    if (start >= 0) {
      std::copy_n(data + start, signs.size(), step.values.begin());
      return;
    }
    locate(step, row, signs);
    for (std::size_t k = 0; k < signs.size(); ++k) step.values[k] = signs[k] < 0 ? 0 : data[addresses_[k]];
  }

  void store(Int row, const std::vector<Int>& signs) {
    locate(steps_.back(), row, signs);
    double* data = buffers_[0].data;
    Values& values = steps_.back().values;
    std::copy_n(steps_[body_].values.begin(), signs.size(), values.begin());
    if (nest_.combine == Combine::Assign) store_as(buffers_[0].dtype, std::span(values).first(signs.size()));
    if (!carries_.empty()) indices_.back().row(row, carry_addresses_);
    const OpInfo& combine = info(operation(nest_.combine));
    for (std::size_t k = 0; k < signs.size(); ++k) {
      if (signs[k] < 0) continue;
      double& element = data[addresses_[k]];
      if (nest_.combine == Combine::Assign) {
        element = values[k];
      } else if (!carries_.empty()) {
        double& carry = carries_[carry_addresses_[k]];
        combine.apply({&carry, &values[k]}, &carry, 1);
        element = carry;
      } else if (nest_.combine == Combine::Sum) {
        element += values[k];
      } else {
        combine.apply({&element, &values[k]}, &element, 1);
      }
    }
  }

  const Nest& nest_;
  const std::vector<Buffer>& buffers_;
  Strip rows_;
  Strip columns_;
  TileMask mask_;
  std::vector<Step> steps_;
  std::vector<TileIndex> indices_;
  int body_ = 0;
  Values carries_;
  std::vector<Int> addresses_;
  std::vector<Int> carry_addresses_;
};

}  // namespace

void run_pointwise(const Nest& nest, const System& domain, const std::vector<Buffer>& buffers) {
  const std::vector<int> order = axis_order(nest, domain.box, buffers);
  int split = length(order);
  for (Wide columns = 1; split > 0 && columns < tile_points / 8;) columns *= domain.box[order[--split]].size();
  Interpreter(nest, domain, buffers, order, split).run();
}

}  // namespace solbound
