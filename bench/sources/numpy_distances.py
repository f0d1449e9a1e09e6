import numpy as np

POINTS, CENTRES, DIM = 10000, 256, 64


def squared_distances(points, centres):
    diff = points[:, None, :] - centres[None, :, :]
    return (diff**2).sum(-1)


def workload():
    points = np.random.rand(POINTS, DIM).astype(np.float32)
    centres = np.random.rand(CENTRES, DIM).astype(np.float32)
    return squared_distances, (points, centres)
