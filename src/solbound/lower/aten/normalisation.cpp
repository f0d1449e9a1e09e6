#include "solbound/lower/aten/table.h"

namespace solbound::aten {
namespace {

/// A vector with one value for each channel, shaped to broadcast against the input.
View by_channel(Call call, std::string_view name, const View& input) {
  return call.optional_tensor(name).reshaped(with(Shape(without(input.shape, 0).size(), 1), 0, input.extent(1)));
}

AxisList all_but_channels(const View& input) { return without(axis_range(0, input.rank()), 1); }

View flat(const View& view) { return view.reshaped({volume(view.shape)}); }

Statistics running_statistics(Call call, const View& input) {
  const View variance = by_channel(call, "running_var", input);
  return {by_channel(call, "running_mean", input), variance, inverse_deviation(call.out, variance, call.number("eps"))};
}

/// In training, the running statistics follow the usual three outputs.
Views batch_norm(Call call) {
  const View input = call.tensor("input");
  const bool is_training = call.flag("training");
  const Statistics of = is_training ? statistics(call.out, input, all_but_channels(input), call.number("eps"))
                                    : running_statistics(call, input);
  Views results{normalise(call.out, input, of, by_channel(call, "weight", input), by_channel(call, "bias", input))};
  if (!is_training) return results;
  results = join(results, {flat(of.mean), flat(of.inverse_deviation)});
  const double momentum = call.number("momentum");
  const auto count = static_cast<double>(reduced_count(input.shape, all_but_channels(input)));
  for (const bool is_mean : {true, false}) {
    const View running = call.optional_tensor(is_mean ? "running_mean" : "running_var");
    if (!running) continue;
    const View seen = flat(is_mean ? of.mean : of.variance);
    results.push_back(call.out.define(running.shape, running.dtype, [&](const Indices& p) {
      return running(p) * (1 - momentum) + seen(p) * (is_mean ? momentum : momentum * count / (count - 1));
    }));
  }
  return results;
}

Views batch_norm_gradients(Call call) {
  const View input = call.tensor("input");
  const AxisList axes = all_but_channels(input);
  const bool is_training = call.flag("train");
  const Statistics of =
      is_training ? Statistics{by_channel(call, "save_mean", input), {}, by_channel(call, "save_invstd", input)}
                  : running_statistics(call, input);
  const Views found = normalise_gradients(call.out, call.tensor("grad_out"), input, of,
                                          by_channel(call, "weight", input), is_training ? axes : AxisList{}, axes);
  return {found[0], flat(found[1]), flat(found[2])};
}

int first_normalised_axis(Call call) {
  const int first = call.tensor("input").rank() - length(call.integers("normalized_shape"));
  if (first < 0) throw InputError("it normalises more axes than there are");
  return first;
}

Views layer_norm(Call call, bool centres) {
  const View input = call.tensor("input");
  const Statistics of =
      statistics(call.out, input, axis_range(first_normalised_axis(call), input.rank()), call.number("eps"), centres);
  const View result = normalise(call.out, input, of, call.optional_tensor("weight"), call.optional_tensor("bias"));
  return centres ? Views{result, of.mean, of.inverse_deviation} : Views{result, of.inverse_deviation};
}

Views layer_norm_gradients(Call call, const View& gradient, const Statistics& of) {
  const View input = call.tensor("input");
  const int first = first_normalised_axis(call);
  const AxisList leading = axis_range(0, first);
  const Views found = normalise_gradients(call.out, gradient, input, of, call.optional_tensor("weight"),
                                          axis_range(first, input.rank()), leading);
  return {found[0], drop_axes(found[1], leading), drop_axes(found[2], leading)};
}

/// Tensors as [sample, group, channel, ...].
class Grouped {
 public:
  explicit Grouped(Call call) : call_(call), given_(call.tensor("input").shape), groups_(call.positive("group")) {
    if (given_.size() < 2) throw Unsupported("no channels");
  }

  View data(std::string_view name) const {
    return call_.tensor(name).reshaped(join({given_[0], groups_, given_[1] / groups_}, part(given_, 2)));
  }
  View parameter(std::string_view name) const {
    return call_.optional_tensor(name).reshaped(join({groups_, given_[1] / groups_}, Shape(given_.size() - 2, 1)));
  }
  View statistic(std::string_view name) const {
    return call_.tensor(name).reshaped(join({given_[0], groups_}, Shape(given_.size() - 1, 1)));
  }
  AxisList inner_axes() const { return axis_range(2, length(given_) + 1); }
  View as_given(const View& view) const { return view.reshaped(given_); }

 private:
  Call call_;
  Shape given_;
  Int groups_;
};

Views group_norm(Call call) {
  const Grouped grouped(call);
  const AxisList axes = grouped.inner_axes();
  const Statistics of = statistics(call.out, grouped.data("input"), axes, call.number("eps"));
  const View result =
      normalise(call.out, grouped.data("input"), of, grouped.parameter("weight"), grouped.parameter("bias"));
  return {grouped.as_given(result), drop_axes(of.mean, axes), drop_axes(of.inverse_deviation, axes)};
}

Views group_norm_gradients(Call call) {
  const Grouped grouped(call);
  const AxisList axes = grouped.inner_axes();
  const Views found = normalise_gradients(call.out, grouped.data("grad_out"), grouped.data("input"),
                                          {grouped.statistic("mean"), {}, grouped.statistic("rstd")},
                                          grouped.parameter("weight"), axes, with(axes, 0, 0));
  return {grouped.as_given(found[0]), flat(found[1]), flat(found[2])};
}

}  // namespace

void add_normalisations(Table& table) {
  table.add("native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training", batch_norm);
  table.add("native_batch_norm_backward", batch_norm_gradients);
  table.add("native_layer_norm", [](Call call) { return layer_norm(call, true); });
  table.add("rms_norm", [](Call call) { return layer_norm(call, false); });
  table.add("native_layer_norm_backward", [](Call call) {
    return layer_norm_gradients(call, call.tensor("grad_out"), {call.tensor("mean"), {}, call.tensor("rstd")});
  });
  table.add("rms_norm_backward", [](Call call) {
    return layer_norm_gradients(call, call.tensors("gradients").at(0),
                                {.inverse_deviation = call.tensors("saved").at(1)});
  });
  table.add("native_group_norm", group_norm);
  table.add("native_group_norm_backward", group_norm_gradients);
}

}  // namespace solbound::aten
