import numpy as np


def bias_grad(grad):
    return grad.mean(axis=0)


def workload(batch=16384, features=1024):
    return bias_grad, (np.ones((batch, features), np.float32),)
