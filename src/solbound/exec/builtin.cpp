#include <Eigen/Cholesky>
#include <Eigen/LU>
#include <algorithm>
#include <cmath>
#include <complex>
#include <numeric>
#include <unsupported/Eigen/FFT>

#include "solbound/exec/run.h"
#include "solbound/support/interrupt.h"
#include "solbound/support/text.h"

namespace solbound {
namespace {

using MatrixView = Eigen::Map<Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>>;

MatrixView matrix(const Buffer& row) { return {row.data, row.shape[0], row.shape[1]}; }

void argsort(const Buffer& order, const Buffer& keys) {
  std::vector<Int> positions(keys.shape[0]);
  std::iota(positions.begin(), positions.end(), 0);
  std::ranges::stable_sort(positions, [&](Int a, Int b) {
    return keys.data[a] < keys.data[b] || (std::isnan(keys.data[b]) && !std::isnan(keys.data[a]));
  });
  std::transform(positions.begin(), positions.begin() + order.shape[0], order.data,
                 [](Int position) { return static_cast<double>(position); });
}

void nonzero(const Buffer& points, const Buffer& input) {
  const Int elements = volume(input.shape);
  const Int count = elements - std::count(input.data, input.data + elements, 0.0);
  if (count != points.shape[0])
    fail("nonzero finds {} elements, but the program was made for {}", count, points.shape[0]);
  const Shape strides = dense_strides(input.shape);
  double* next = points.data;
  for (Int position = 0; position < elements; ++position) {
    for (int axis = 0; axis < length(strides) && input.data[position] != 0; ++axis) {
      const Int coordinate = position / strides[axis] % input.shape[axis];
      *next++ = static_cast<double>(coordinate);
    }
  }
}

void fft(const Buffer& spectrum, const Buffer& signal) {
  if (signal.shape[0] < 2) {
    matrix(spectrum) = matrix(signal);
    return;
  }
  using Complex = std::complex<double>;
  Eigen::FFT<double>().fwd(reinterpret_cast<Complex*>(spectrum.data), reinterpret_cast<const Complex*>(signal.data),
                           signal.shape[0]);
}

void run_row(const Call& call, const std::vector<Buffer>& row) {
  switch (call.builtin) {
    case Builtin::Argsort:
      argsort(row[0], row[1]);
      break;
    case Builtin::Nonzero:
      nonzero(row[0], row[1]);
      break;
    case Builtin::Fft:
      fft(row[0], row[1]);
      break;
    case Builtin::Cholesky:
      matrix(row[0]) = Eigen::MatrixXd(Eigen::MatrixXd(matrix(row[1])).llt().matrixL());
      break;
    case Builtin::Solve:
      matrix(row[0]) =
          Eigen::MatrixXd(Eigen::MatrixXd(matrix(row[1])).partialPivLu().solve(Eigen::MatrixXd(matrix(row[2]))));
      break;
    case Builtin::Empty:
      break;
    case Builtin::Random:
      fail("the values of the random draw '{}' must be given", call.label);
    case Builtin::Opaque:
      fail("'{}' is opaque, so it cannot be executed", call.label);
  }
}

}  // namespace

void run_builtin(const Call& call, const std::vector<Buffer>& buffers) {
  std::vector<Shape> shapes;
  shapes.reserve(buffers.size());
  for (const Buffer& buffer : buffers) shapes.push_back(buffer.shape);
  const int batch = batch_rank(call.builtin, shapes);
  std::vector<Buffer> row = buffers;
  for (Buffer& buffer : row) buffer.shape = part(buffer.shape, batch);
  for (Int left = batch == 0 ? 1 : volume(part(shapes[0], 0, batch)); left > 0; --left) {
    check_interrupt();
    run_row(call, row);
    for (Buffer& buffer : row) buffer.data += volume(buffer.shape);
  }
}

}  // namespace solbound
