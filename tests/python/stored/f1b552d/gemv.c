// solbound: a[m][n], x[n], y[m]
// solbound: m = 1000, n = 500
void gemv(int m, int n, const float *a, const float *x, float *y) {
  for (int i = 0; i < m; i++) {
    y[i] = 0;
    for (int j = 0; j < n; j++) y[i] += a[i * n + j] * x[j];
  }
}
