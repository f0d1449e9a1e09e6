import numpy as np


def transpose(src, dst):
    dst[:] = src.T


def workload(rows=8192, cols=4096):
    return transpose, (np.ones((rows, cols), np.float32), np.zeros((cols, rows), np.float32))
