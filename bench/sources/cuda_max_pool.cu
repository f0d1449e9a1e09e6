// Pools pairs of neighbours along each row. x is channels x length.
__global__ void max_pool(const float *x, float *out, int channels, int length) {
  int half = length / 2;
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= channels * half) return;
  int c = index / half, t = index % half;
  const float *row = x + c * length;
  out[index] = fmaxf(row[2 * t], row[2 * t + 1]);
}
