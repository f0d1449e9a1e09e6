#include "solbound/lower/onnx/table.h"

namespace solbound::onnx {
namespace {

/// With `axis`, an index for each point, as in GatherElements. Otherwise a tuple of indices for each slice, after
/// `batch` axes that the two share, as in GatherND.
Locator locator(Call call) {
  const Shape data = call.tensor("self").shape;
  const View indices = call.tensor("indices");
  if (call.has("axis")) {
    const int axis = indices.axis(call.integer("axis"));
    return [=](const Indices& p) { return with(position(p), axis, wrapped(indices(p), data.at(axis))); };
  }
  const int batch = call.axis_count("batch");
  return [=](const Indices& p) {
    const Indices tuple = part(p, 0, indices.rank() - 1);
    Position at = position(part(p, 0, batch));
    for (Int k = 0; k < indices.extent(-1); ++k) at.push_back(wrapped(indices(join(tuple, {k})), data.at(batch + k)));
    return join(at, position(part(p, length(tuple))));
  };
}

View scattered(Call call) {
  const std::map<std::string, Combine> combines{{"none", Combine::Assign},
                                                {"add", Combine::Sum},
                                                {"mul", Combine::Product},
                                                {"max", Combine::Max},
                                                {"min", Combine::Min}};
  const auto combine = combines.find(call.word("reduction"));
  if (combine == combines.end()) throw Unsupported("an unknown reduction");
  View target = call.destination("self");
  const View updates = call.tensor("updates");
  scatter(call.out, target, updates.shape, locator(call), combine->second, updates);
  return target;
}

}  // namespace

void add_indexing(Table& table) {
  table.add_single(
      "gather", [](Call call) { return gather(call.out, call.tensor("self"), call.integers("size"), locator(call)); });
  table.add_single("scatter", scattered);
}

}  // namespace solbound::onnx
