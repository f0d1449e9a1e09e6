#include <algorithm>

#include "solbound/lower/aten/table.h"

namespace solbound::aten {
namespace {

/// An operator's input and the axes that it works along. A scalar is seen as a vector.
class Along {
 public:
  explicit Along(Call invocation, std::string_view operand = "self")
      : call(invocation), given_(invocation.tensor(operand)) {
    input = given_.padded_to(1);
    for (const Int each : call.integers("dim")) axes.push_back(input.axis(each));
    if (axes.empty()) axes = axis_range(0, input.rank());
  }

  int axis() const { return axes[0]; }
  /// Sums and products of integers are 64 bits wide.
  DType total_type() const { return call.dtype("dtype", is_float(input.dtype) ? input.dtype : DType::I64); }
  /// The input in the type that the operator was asked to work in.
  View converted() const {
    return call.has("dtype") && !is_float(total_type()) ? call.out.copy(input, total_type()) : input;
  }
  View reduced(const View& result) const {
    return call.flag("keepdim") && given_.rank() > 0 ? result : drop_axes(result, axes);
  }
  View same_rank(const View& result) const { return given_.rank() == 0 ? result.reshaped({}) : result; }

  Call call;
  View input;
  AxisList axes;

 private:
  View given_;
};

using Over = const Along&;

void add(Table& table, std::string_view names, const std::function<View(Over)>& lower) {
  table.add_single(names, [=](Call call) {
    const Along along(call);
    return along.reduced(lower(along));
  });
}

Views extremes(Call call, Combine combine) {
  const Along a(call);
  const bool is_flat = !call.has("dim");
  const View input = is_flat ? a.input.reshaped({volume(a.input.shape)}) : a.input;
  const int axis = is_flat ? 0 : a.axis();
  const View values = reduce(call.out, input, {axis}, combine, input.dtype);
  const View positions = position_of(call.out, input, values, axis);
  return {a.reduced(values.padded_to(a.input.rank())), a.reduced(positions.padded_to(a.input.rank()))};
}

/// `any` is a sum, since the lift follows known zeros through those.
View truth(Call call, Combine combine) {
  Along a(call);
  if (call.has("dim") && call.integers("dim").empty()) return call.out.copy(call.tensor("self"), DType::Bool);
  const View found = call.out.reduce(a.input.shape, a.axes, combine, DType::F32, [&](const Indices& p) {
    return a.input.dtype == DType::Bool ? a.input(p) : solbound::call(Op::Ne, a.input(p), 0);
  });
  return a.reduced(call.out.define(found.shape, DType::Bool, [&](const Indices& p) { return less(0, found(p)); }));
}

Views spread(Call call, bool takes_root) {
  const Along a(call);
  const View average = mean(call.out, a.input, a.axes, accumulator(a.input.dtype));
  const View squared =
      variance(call.out, a.input, average, a.axes, call.number(call.either({"correction", "unbiased"}), 1),
               takes_root ? average.dtype : a.input.dtype);
  const View result = takes_root
                          ? call.out.define(squared.shape, a.input.dtype,
                                            [&](const Indices& p) { return solbound::call(Op::Sqrt, squared(p)); })
                          : squared;
  return {a.reduced(result), a.reduced(average)};
}

Views running_extremes(Call call, Combine combine) {
  const Along a(call);
  const View values = scan(call.out, a.input.shape, a.axis(), combine, a.input.dtype, a.input);
  const View positions = scan(call.out, a.input.shape, a.axis(), Combine::Max, DType::I64, [&](const Indices& p) {
    return select(solbound::call(Op::Or, equal(a.input(p), values(p)), is_nan(a.input(p))), Scalar(p[a.axis()]), 0);
  });
  return {a.same_rank(values), a.same_rank(positions)};
}

Views ranked(Over a, Int rank) {
  Views sorted = sort(a.call.out, a.input, a.axis(), rank + 1, false);
  for (View& each : sorted) each = a.reduced(each.sliced(a.axis(), rank, 1));
  return sorted;
}

void add_sorts(Table& table) {
  table.add("sort topk", [](Call call) {
    const Along a(call);
    const Int count = std::min(call.integer("k", a.input.extent(a.axis())), a.input.extent(a.axis()));
    const Views sorted = sort(call.out, a.input, a.axis(), call.tensor("self").rank() == 0 ? 1 : count,
                              call.flag(call.either({"descending", "largest"})));
    return Views{a.same_rank(sorted[0]), a.same_rank(sorted[1])};
  });
  table.add("kthvalue", [](Call call) { return ranked(Along(call), call.integer("k") - 1); });
  table.add("median", [](Call call) {
    Along a(call);
    if (!call.has("dim")) {
      a.input = a.input.reshaped({volume(a.input.shape)});
      a.axes = {0};
    }
    if (a.input.extent(a.axis()) == 0) throw Unsupported("no elements");
    return ranked(a, (a.input.extent(a.axis()) - 1) / 2);
  });
}

void add_softmaxes(Table& table) {
  const auto result_type = [](Over a) {
    return a.call.flag("half_to_float") ? DType::F32 : a.call.dtype("dtype", a.input.dtype);
  };
  table.add_single("_softmax _safe_softmax", [=](Call call) {
    const Along a(call);
    return a.same_rank(softmax(call.out, a.input, a.axis(), result_type(a), call.signature().op == "_safe_softmax"));
  });
  table.add_single("_log_softmax", [=](Call call) {
    const Along a(call);
    const View total = log_sum_exp(call.out, a.input, a.axes, DType::F64);
    return a.same_rank(call.out.define(a.input.shape, result_type(a),
                                       [&](const Indices& p) { return a.input(p) - total.broadcast(p); }));
  });
  table.add_single("_softmax_backward_data _log_softmax_backward_data", [](Call call) {
    const Along a(call, "grad_output");
    const bool is_log = call.signature().op.starts_with("_log");
    const View output = call.tensor("output");
    const View sum = call.out.reduce(a.input.shape, a.axes, Combine::Sum, accumulator(output.dtype),
                                     [&](const Indices& p) { return a.input(p) * (is_log ? 1 : output.broadcast(p)); });
    return a.same_rank(call.out.define(a.input.shape, call.dtype("input_dtype", output.dtype), [&](const Indices& p) {
      return is_log ? a.input(p) - solbound::call(Op::Exp, output.broadcast(p)) * sum.broadcast(p)
                    : output.broadcast(p) * (a.input(p) - sum.broadcast(p));
    }));
  });
}

View cross_distances(Call call) {
  const View left = call.tensor("x1");
  const View right = call.tensor("x2");
  const View rows = left.reshaped(inserted(left.shape, left.rank() - 1, 1));
  const View columns = right.reshaped(inserted(right.shape, right.rank() - 2, 1));
  const Shape shape = broadcast_shapes({rows, columns});
  const AxisList last{length(shape) - 1};
  return drop_axes(vector_norm(call.out, shape, last, call.number("p"), left.dtype,
                               [&](const Indices& p) { return rows.broadcast(p) - columns.broadcast(p); }),
                   last);
}

/// By a matrix product. PyTorch's own decomposition appends the norms to the factors, which hides that they can be one.
View euclidean_distances(Call call) {
  const View left = call.tensor("x1");
  const View right = call.tensor("x2");
  const DType wide = accumulator(left.dtype);
  const auto squared_norms = [&](const View& points) {
    return call.out.reduce(points.shape, {points.rank() - 1}, Combine::Sum, wide,
                           [&](const Indices& p) { return points(p) * points(p); });
  };
  const View rows = squared_norms(left);
  const View columns = squared_norms(right).moved(right.rank() - 2, right.rank() - 1);
  const View products = matmul(call.out, left, right.moved(right.rank() - 2, right.rank() - 1), wide);
  return call.out.define(products.shape, left.dtype, [&](const Indices& p) {
    const Scalar square = rows.broadcast(p) + columns.broadcast(p) - 2 * products(p);
    return solbound::call(Op::Sqrt, solbound::call(Op::Max, square, 0));
  });
}

/// Each takes a statement.
constexpr Int max_paired_points = 10'000;

/// The upper triangle of the distance matrix, row after row.
View pair_distances(Call call) {
  const View points = call.tensor("self");
  const Int count = points.extent(0);
  if (count > max_paired_points) throw Unsupported("too many points");
  const View all = vector_norm(call.out, {count, count, points.extent(1)}, {2}, call.number("p"), points.dtype,
                               [&](const Indices& p) { return points({p[0], p[2]}) - points({p[1], p[2]}); });
  Views rows;
  for (Int row = 0; row < count; ++row)
    rows.push_back(all.selected(2, 0).selected(0, row).sliced(0, row + 1, count - row - 1));
  return rows.empty() ? View{} : concatenate(call.out, rows, 0, points.dtype);
}

}  // namespace

void add_reductions(Table& table) {
  add(table, "sum", [](Over a) { return reduce(a.call.out, a.converted(), a.axes, Combine::Sum, a.total_type()); });
  add(table, "prod",
      [](Over a) { return reduce(a.call.out, a.converted(), a.axes, Combine::Product, a.total_type()); });
  add(table, "mean", [](Over a) { return mean(a.call.out, a.input, a.axes, a.total_type()); });
  add(table, "amax", [](Over a) { return reduce(a.call.out, a.input, a.axes, Combine::Max, a.input.dtype); });
  add(table, "amin", [](Over a) { return reduce(a.call.out, a.input, a.axes, Combine::Min, a.input.dtype); });
  add(table, "logsumexp", [](Over a) { return log_sum_exp(a.call.out, a.input, a.axes, floating(a.input.dtype)); });
  add(table, "linalg_vector_norm", [](Over a) {
    return vector_norm(a.call.out, a.input.shape, a.axes, a.call.number("ord"), a.total_type(), a.input);
  });
  for (const auto& [name, combine] : {std::pair("max", Combine::Max), std::pair("min", Combine::Min)}) {
    table.add(name, [how = combine](Call call) { return extremes(call, how); });
    table.add_single(std::string("arg") + name, [how = combine](Call call) { return extremes(call, how)[1]; });
    table.add(std::string("cum") + name, [how = combine](Call call) { return running_extremes(call, how); });
  }
  table.add_single("any _is_any_true", [](Call call) { return truth(call, Combine::Sum); });
  table.add_single("all _is_all_true", [](Call call) { return truth(call, Combine::Min); });
  table.add("var var_mean", [](Call call) { return spread(call, false); });
  table.add("std std_mean", [](Call call) { return spread(call, true); });
  table.add_single("cumsum cumprod", [](Call call) {
    const Along a(call);
    return a.same_rank(scan(call.out, a.input.shape, a.axis(),
                            call.signature().op == "cumsum" ? Combine::Sum : Combine::Product, a.total_type(),
                            a.converted()));
  });
  table.add_single("logcumsumexp", [](Call call) {
    const Along a(call);
    const View shift = finite_maximum(call.out, a.input, a.axes);
    const View sums = scan(call.out, a.input.shape, a.axis(), Combine::Sum, DType::F64,
                           [&](const Indices& p) { return solbound::call(Op::Exp, a.input(p) - shift.broadcast(p)); });
    return a.same_rank(call.out.define(sums.shape, a.input.dtype, [&](const Indices& p) {
      return solbound::call(Op::Log, sums(p)) + shift.broadcast(p);
    }));
  });
  table.add_single("_cdist_forward", cross_distances);
  table.add_single("_euclidean_dist", euclidean_distances);
  table.add_single("_pdist_forward", pair_distances);
  add_sorts(table);
  add_softmaxes(table);
}

}  // namespace solbound::aten
