// Any strides, windows and guards: tiles of the operands are packed into dense matrices for Eigen.
#include <Eigen/Core>
#include <algorithm>
#include <array>

#include "solbound/exec/run.h"
#include "solbound/support/interrupt.h"

namespace solbound {
namespace {

using Matrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

constexpr Int tile_side = 384;
constexpr Int least_tile_work = 256;

/// One of the three tensors, seen as a matrix for each point of the batch axes.
class Operand {
 public:
  Operand(double* data, const Index& address, const Indices& guards, const Strip& rows, const Strip& columns)
      : data_(data), rows_(rows), columns_(columns), address_(address, rows, columns), mask_(guards, rows, columns) {}

  void pack() {
    update();
    matrix.resize(rows_.size(), columns_.size());
    for (Int row = 0; row < rows_.size(); ++row) {
      const std::vector<Int>& signs = mask_.row(row);
      address_.row(row, addresses_);
      for (int k = 0; k < length(signs); ++k) matrix(row, k) = signs[k] < 0 ? 0 : data_[addresses_[k]];
    }
  }

  void add_to_tensor() {
    update();
    for (Int row = 0; row < rows_.size(); ++row) {
      const std::vector<Int>& signs = mask_.row(row);
      address_.row(row, addresses_);
      for (int k = 0; k < length(signs); ++k) {
        if (signs[k] >= 0) data_[addresses_[k]] += matrix(row, k);
      }
    }
  }

  Matrix matrix;

 private:
  void update() {
    address_.update_rows();
    address_.update_columns();
    mask_.update_rows();
    mask_.update_columns();
  }

  double* data_;
  const Strip& rows_;
  const Strip& columns_;
  TileIndex address_;
  TileMask mask_;
  std::vector<Int> addresses_;
};

/// By tensor: the target, the left factor, the right factor.
template <class T>
using Three = std::array<T, 3>;

void multiply(Three<Operand>& operands, Strip& m, Strip& n, Strip& k) {
  auto& [target, left, right] = operands;
  for (Int column = 0; column < n.total(); column += tile_side) {
    n.move_to(column, tile_side);
    for (Int depth = 0; depth < k.total(); depth += tile_side) {
      k.move_to(depth, tile_side);
      right.pack();
      for (Int row = 0; row < m.total(); row += tile_side) {
        check_interrupt();
        m.move_to(row, tile_side);
        left.pack();
        target.matrix.noalias() = left.matrix * right.matrix.transpose();
        target.add_to_tensor();
      }
    }
  }
}

}  // namespace

bool run_contraction(const Nest& nest, const System& domain, const std::vector<Buffer>& buffers) {
  if (nest.combine != Combine::Sum || nest.scan_axis() >= 0 || nest.body.op() != Op::Mul) return false;
  const Three<Scalar> elements{nest.target, nest.body[0], nest.body[1]};
  if (!std::ranges::all_of(elements, &Scalar::is_direct)) return false;
  Three<Index> addresses;
  for (int t = 0; t < 3; ++t) addresses[t] = direct_address(elements[t], buffers[elements[t].slot()].shape, domain.box);

  // Axes that the target lacks are summed (k), that the right factor lacks are rows (m), the left, columns (n).
  std::array<std::vector<int>, 4> groups;
  for (int axis = 0; axis < length(domain.box); ++axis) {
    const auto* lacking =
        std::ranges::find_if(addresses, [&](const Index& address) { return (address.variables() & bit(axis)) == 0; });
    groups[lacking - addresses.begin()].push_back(axis);
  }
  Strip k(domain.box, groups[0]);
  Strip n(domain.box, groups[1]);
  Strip m(domain.box, groups[2]);
  Strip batch(domain.box, groups[3]);
  // A guard goes to a tensor whose tiles span all of its axes.
  const Three<VariableMask> unseen{k.variables(), n.variables(), m.variables()};
  if (Wide{m.total()} * n.total() * k.total() < least_tile_work) return false;
  Three<Indices> guards;
  for (const Index& guard : domain.guards) {
    const auto* holder =
        std::ranges::find_if(unseen, [&](VariableMask mask) { return (guard.variables() & mask) == 0; });
    if (holder == unseen.end()) return false;
    guards[holder - unseen.begin()].push_back(guard);
  }

  Shape point(domain.box.size());
  for (Int item = 0; item < batch.total(); ++item) {
    batch.move_to(item, 1);
    batch.place(0, point);
    Indices fixed = variables_from(0, length(point));
    for (const int axis : groups[3]) fixed[axis] = point[axis];
    const auto operand = [&](int t, const Strip& rows, const Strip& columns) {
      return Operand(buffers[elements[t].slot()].data, addresses[t].substitute(fixed), substitute(guards[t], fixed),
                     rows, columns);
    };
    Three<Operand> operands{operand(0, m, n), operand(1, m, k), operand(2, n, k)};
    multiply(operands, m, n, k);
  }
  return true;
}

}  // namespace solbound
