// Attention and recurrent layers, under the names that the capture keeps them whole by.
#include "solbound/lower/aten/table.h"

namespace solbound::aten {
namespace {

Attention attention_of(Call call) {
  return {call.tensor("query"),         call.tensor("key"),     call.tensor("value"), call.optional_tensor("mask"),
          call.optional_tensor("kept"), call.number("dropout"), call.number("scale"), call.flag("is_causal")};
}

Recurrent layer_of(Call call) {
  const std::map<std::string, Recurrent::Cell> cells{{"rnn_tanh", Recurrent::Cell::Tanh},
                                                     {"rnn_relu", Recurrent::Cell::Relu},
                                                     {"gru", Recurrent::Cell::Gru},
                                                     {"lstm", Recurrent::Cell::Lstm}};
  const auto cell = cells.find(call.word("cell"));
  if (cell == cells.end()) throw Unsupported("an unknown cell");
  return {cell->second,
          call.tensor("input"),
          call.tensor("hidden"),
          call.optional_tensor("memory"),
          call.tensor("input_weight"),
          call.tensor("hidden_weight"),
          call.optional_tensor("input_bias"),
          call.optional_tensor("hidden_bias"),
          call.optional_tensor("projection"),
          call.flag("reverse")};
}

}  // namespace

void add_sequence_layers(Table& table) {
  table.add_single("attention", [](Call call) { return attend(call.out, attention_of(call)); });
  table.add("attention_backward", [](Call call) {
    return attention_gradients(call.out, attention_of(call), call.tensors("gradients").at(0));
  });
  table.add(
      "recurrent",
      [](Call call) {
        const RecurrentTrace trace = recur(call.out, layer_of(call));
        return Views{trace.hidden, trace.memory, trace.gates};
      },
      KernelKind::Recurrent);
  table.add(
      "recurrent_backward",
      [](Call call) {
        const Views trace = call.tensors("saved");
        const Views gradients = call.tensors("gradients");
        const Recurrent found = recurrent_gradients(call.out, layer_of(call), {trace.at(0), trace.at(1), trace.at(2)},
                                                    {gradients.at(0), gradients.at(1)});
        return Views{found.input,         found.hidden,     found.memory,      found.input_weight,
                     found.hidden_weight, found.input_bias, found.hidden_bias, found.projection};
      },
      KernelKind::Recurrent);
}

}  // namespace solbound::aten
