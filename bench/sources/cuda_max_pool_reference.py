import numpy as np


def max_pool(x):
    return np.maximum(x[:, :-1:2], x[:, 1::2])


def workload(channels=512, length=65536):
    return max_pool, (np.ones((channels, length), np.float32),)
