import numpy as np


def blend(a, b, t):
    return a + t * (b - a)


def workload(n=1 << 24):
    return blend, tuple(np.random.rand(3, n).astype(np.float32))
