#define M 2048
#define N 1024
#define K 512

void matmul(const float a[M][K], const float b[K][N], float c[M][N]) {
  for (int i = 0; i < M; i++) {
    for (int j = 0; j < N; j++) {
      float acc = 0.0f;
      for (int k = 0; k < K; k++) acc += a[i][k] * b[k][j];
      c[i][j] = acc;
    }
  }
}
