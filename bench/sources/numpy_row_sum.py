import numpy as np

ROWS, COLS = 8192, 4096


def row_sum(x):
    return x.sum(axis=1)


def workload():
    return row_sum, (np.random.rand(ROWS, COLS).astype(np.float32),)
