// One step of SGD with momentum. momentum.py is its reference.
__global__ void step(float *param, float *velocity, const float *grad, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  velocity[i] = 0.9f * velocity[i] + grad[i];
  param[i] -= 0.1f * velocity[i];
}
