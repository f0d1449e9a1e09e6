// One block of 256 threads for each column of grad, which is batch x features.
__global__ void bias_grad(const float *grad, float *out, int batch, int features) {
  __shared__ float partial[256];
  int col = blockIdx.x;
  float sum = 0.f;
  for (int row = threadIdx.x; row < batch; row += blockDim.x) sum += grad[row * features + col];
  partial[threadIdx.x] = sum;
  __syncthreads();
  for (int step = blockDim.x / 2; step > 0; step >>= 1) {
    if (threadIdx.x < step) partial[threadIdx.x] += partial[threadIdx.x + step];
    __syncthreads();
  }
  if (threadIdx.x == 0) out[col] = partial[0] / batch;
}
