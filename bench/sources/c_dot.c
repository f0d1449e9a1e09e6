#include <stddef.h>

// solbound: x[n], y[n]
double dot(const double *x, const double *y, size_t n) {
  double sum = 0;
  while (n--) sum += *x++ * *y++;
  return sum;
}
