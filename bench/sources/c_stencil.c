enum { H = 4096, W = 2048 };

/* One Jacobi sweep over the interior of the grid. */
void jacobi(const double grid[H][W], double next[H - 2][W - 2]) {
  for (int i = 1; i < H - 1; ++i)
    for (int j = 1; j < W - 1; ++j)
      next[i - 1][j - 1] = 0.25 * (grid[i - 1][j] + grid[i + 1][j] + grid[i][j - 1] + grid[i][j + 1]);
}
