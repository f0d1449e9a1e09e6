#define TILE 32

// src is rows x cols, dst is cols x rows. Launched with TILE x TILE threads a block.
__global__ void transpose(const float *src, float *dst, int rows, int cols) {
  __shared__ float tile[TILE][TILE + 1];
  int x = blockIdx.x * TILE + threadIdx.x;
  int y = blockIdx.y * TILE + threadIdx.y;
  if (x < cols && y < rows) tile[threadIdx.y][threadIdx.x] = src[y * cols + x];
  __syncthreads();
  x = blockIdx.y * TILE + threadIdx.x;
  y = blockIdx.x * TILE + threadIdx.y;
  if (x < rows && y < cols) dst[y * rows + x] = tile[threadIdx.x][threadIdx.y];
}
