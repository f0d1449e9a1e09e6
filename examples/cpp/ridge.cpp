// Finds the batch size at which a linear layer stops being limited by memory.
#include <solbound/bounds/bounds.h>
#include <solbound/ir/parse.h>

#include <iostream>

int main() {
  using namespace solbound;
  try {
    const Device device =
        read_device(R"({"memory": {"bandwidth": "3.35 TB/s"}, "peak": {"matrix": {"bf16": "989 TFLOP/s"}}})");
    const Program layer = parse_program(R"(
      size B = 1, N = 8192
      input x: bf16[B, N]
      weight w: bf16[N, N]
      output y: bf16[B, N]
      for b < B, j < N, reduce k < N: y[b, j] += x[b, k] * w[j, k])");
    Int batch = 1;
    while (find_bounds(Workload(resize(layer, {{"B", batch}})), device).fused.bottleneck() == Bottleneck::Memory)
      ++batch;
    std::cout << "compute-bound from batch " << batch << '\n';
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
