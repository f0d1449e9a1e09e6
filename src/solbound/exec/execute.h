#pragma once

#include <map>
#include <vector>

#include "solbound/exec/tile.h"

namespace solbound {

struct Execution {
  /// In the order of `Program::all_results`.
  std::vector<Values> results;
  /// The final values of the external tensors that were updated.
  std::map<TensorId, Values> states;
};

/// Verifies a program and runs it as written. Arithmetic is in double precision, rounded at each store.
/// `feeds` holds the external tensors that are used, and the outputs of random draws and opaque operators.
Execution execute(const Program& program, std::map<TensorId, Values> feeds);

/// The outputs of the random draws, in order.
std::vector<TensorId> random_tensors(const Program& program);

/// What `execute` would take.
struct ExecutionCost {
  double products = 0;
  double other_points = 0;
  double peak_bytes = 0;
};
ExecutionCost execution_cost(const Program& program);
/// Its time, in scalar operations: long bodies, built-ins and the steps of loops count too.
double execution_effort(const Program& program);

}  // namespace solbound
