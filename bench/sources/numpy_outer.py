import numpy as np


def rank_one_update(a, u, v):
    return a - np.outer(u, v)


def workload(m=4096, n=2048):
    rng = np.random.default_rng(0)
    return rank_one_update, (rng.random((m, n)), rng.random(m), rng.random(n))
