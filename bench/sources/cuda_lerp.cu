__global__ void blend(const float *__restrict__ a, const float *__restrict__ b, const float *__restrict__ t,
                      float *__restrict__ out, int n) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
    out[i] = fmaf(t[i], b[i] - a[i], a[i]);
  }
}
