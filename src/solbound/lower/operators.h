#pragma once

// The operator families, apart from any framework. Each has a source file of its own.
#include <cstdint>
#include <optional>
#include <vector>

#include "solbound/lower/emitter.h"

namespace solbound {

// contraction.cpp

/// [..., m, k] by [..., k, n]; the leading axes broadcast.
View matmul(Emitter& out, const View& a, const View& b, DType dtype);

// window.cpp

/// How a window moves along each spatial axis: tap k of position o is at o * stride + k * dilation - padding.
struct Window {
  Shape size;
  Shape stride;
  Shape padding;
  Shape dilation;

  /// From the first tap to the last.
  Int reach(int axis) const { return bounded_product(size.at(axis) - 1, dilation.at(axis)); }
  Shape positions(const Shape& input, bool ceil_mode = false) const;
  /// The input point under a tap. The taps that fall outside `input` are guarded out.
  Indices tap(Axes& axes, const Indices& position, const Indices& offset, const Shape& input) const;
};

/// A convolution relates an image [n, c, ...], a filter [f, c / groups, ...] and a feature map [n, f, ...].
struct Convolution {
  View image;
  View filter;
  View features;
  Window window;
  Int groups = 1;
};
/// Writes one of the three from the other two: forward, transposed, and the filter's gradient.
void convolve(Emitter& out, const Convolution& operands, View Convolution::* target);

/// The extents of pooling windows. Without a `window`, they adapt so that `positions` of them tile the input.
struct Pooling {
  std::optional<Window> window;
  Shape positions;
  bool counts_padding = false;
  Int divisor = 0;
  /// The padding at the far ends, if it is not the window's.
  Shape far_padding;
};
/// The maxima over the trailing axes, and their flat positions.
Views max_pool(Emitter& out, const View& input, const Pooling& pooling);
View average_pool(Emitter& out, const View& input, const Pooling& pooling);
View average_pool_gradient(Emitter& out, const View& gradient, const Shape& input, const Pooling& pooling);

// resample.cpp

enum class Border : std::uint8_t { Reflect, Replicate };
/// Negative amounts crop. `transposed` maps a gradient back.
View pad_border(Emitter& out, const View& input, int axis, Int before, Int after, Border border,
                bool transposed = false);

struct Resampling {
  enum class Filter : std::uint8_t { Nearest, NearestExact, Linear, Cubic } filter;
  Int from;
  Int to;
  bool aligns_corners = false;
  /// Output elements for each input element, if it is not `to / from`.
  double scale = 0;
  /// Output position p lies at (p * slope + offset) / denominator, and `Nearest` rounds that down.
  struct Line {
    Int slope;
    Int offset;
    Int denominator;
  };
  /// Takes the place of `aligns_corners` and `scale`.
  std::optional<Line> line;
  double cubic_coefficient = -0.75;
};
View resample(Emitter& out, const View& input, int axis, const Resampling& how, bool transposed = false);

// reduction.cpp. Reduced axes stay, with extent 1.

using AxisList = std::vector<int>;
AxisList axis_range(int first, int last);
Int reduced_count(const Shape& shape, const AxisList& axes);
View drop_axes(const View& view, const AxisList& axes);

View reduce(Emitter& out, const View& input, const AxisList& axes, Combine combine, DType dtype);
View mean(Emitter& out, const View& input, const AxisList& axes, DType dtype);
View variance(Emitter& out, const View& input, const View& average, const AxisList& axes, double correction,
              DType dtype);
View vector_norm(Emitter& out, const Shape& shape, const AxisList& axes, double order, DType dtype,
                 const Body& element);
/// The first position along `axis` at which `input` equals `extreme`.
View position_of(Emitter& out, const View& input, const View& extreme, int axis);
View scan(Emitter& out, const Shape& shape, int axis, Combine combine, DType dtype, const Body& element);
/// The maximum, made finite so that subtracting it is harmless.
View finite_maximum(Emitter& out, const View& input, const AxisList& axes);
View log_sum_exp(Emitter& out, const View& input, const AxisList& axes, DType dtype);
/// With `safe`, a row of minus infinities gives zeros.
View softmax(Emitter& out, const View& input, int axis, DType dtype, bool safe = false);

// normalisation.cpp. Weights and biases broadcast against the input, and may be left out.

struct Statistics {
  View mean;
  View variance;
  View inverse_deviation;
};
/// Without `centres`, as for an RMS norm, there is no mean.
Statistics statistics(Emitter& out, const View& input, const AxisList& axes, double epsilon, bool centres = true);
View inverse_deviation(Emitter& out, const View& variance, double epsilon);
View normalise(Emitter& out, const View& input, const Statistics& of, const View& weight, const View& bias);
/// For the input, the weight and the bias. The statistics were taken over `axes`, or are given if there are none.
Views normalise_gradients(Emitter& out, const View& gradient, const View& input, const Statistics& of,
                          const View& weight, const AxisList& axes, const AxisList& shared_axes);

// attention.cpp

/// Queries [..., heads, l, e], keys [..., groups, s, e] and values [..., groups, s, v].
struct Attention {
  View query;
  View key;
  View value;
  /// Boolean, or added to the scores. May be left out.
  View mask;
  /// What dropout keeps. May be left out.
  View kept;
  double dropout = 0;
  double scale = 1;
  bool is_causal = false;
  /// If positive, scores are squashed to within it by a tanh. Not for gradients.
  double soft_cap = 0;
  /// With `is_causal`: the keys before the first query's own, and if positive the most that a query sees.
  Int earlier_keys = 0;
  Int window = 0;
};
View attend(Emitter& out, const Attention& operands);
/// For the query, the key, the value and an additive mask.
Views attention_gradients(Emitter& out, const Attention& operands, const View& gradient);

// recurrent.cpp

/// One layer in one direction. The input is [steps, batch, features]; gates are ordered as in PyTorch and cuDNN.
struct Recurrent {
  enum class Cell : std::uint8_t { Tanh, Relu, Gru, Lstm } cell;
  View input;
  View hidden;
  View memory;
  View input_weight;
  View hidden_weight;
  View input_bias;
  View hidden_bias;
  View projection;
  bool is_reversed = false;
  /// A GRU that resets the hidden state before its product with the weights, and not after. Not for gradients.
  bool resets_first = false;
};
/// What a layer has computed, by step. `hidden` and `memory` start with the initial state.
struct RecurrentTrace {
  View hidden;
  /// An LSTM's cell state, or the hidden share of a GRU's new gate.
  View memory;
  View gates;
};
RecurrentTrace recur(Emitter& out, const Recurrent& layer);
/// From the gradients of the trace's `hidden` and `memory`, those of the layer's tensors.
Recurrent recurrent_gradients(Emitter& out, const Recurrent& layer, const RecurrentTrace& trace,
                              const RecurrentTrace& gradient);

// indexing.cpp

/// A point of a tensor, some of whose coordinates are data.
using Position = std::vector<Scalar>;
Position position(const Indices& point);
/// Counts from the end of an axis if negative.
Scalar wrapped(const Scalar& index, Int extent);
Scalar element(const View& source, const Position& at);

using Locator = std::function<Position(const Indices&)>;
View gather(Emitter& out, const View& source, const Shape& shape, const Locator& locate);
/// Writes `value` for each point of `shape` into `target`.
void scatter(Emitter& out, const View& target, const Shape& shape, const Locator& locate, Combine combine,
             const Body& value);
/// How often each of `bins` values occurs in `indices`, or with `weights` the sum of theirs.
View tally(Emitter& out, const View& indices, Int bins, const View& weights = {});
/// For each position below `count`, how many of the `marks` are at or before it.
View marks_up_to(Emitter& out, const View& marks, Int count);
/// For each value, how many elements of its row of `sorted` are less, or with `or_equal` not greater.
View search_sorted(Emitter& out, const View& sorted, const View& values, bool or_equal);
View concatenate(Emitter& out, const Views& parts, int axis, DType dtype);
/// The `count` first values and their positions.
Views sort(Emitter& out, const View& input, int axis, Int count, bool descending);

// fourier.cpp. Complex tensors have a last axis of extent 2.

View fourier(Emitter& out, const View& input, const AxisList& axes, bool inverse, double scale);
/// The first `extent / 2 + 1` frequencies along `axis`, completed by symmetry.
View complete_spectrum(Emitter& out, const View& half, int axis, Int extent);

}  // namespace solbound
