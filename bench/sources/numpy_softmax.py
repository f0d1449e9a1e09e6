import numpy as np

BATCH = 4096
CLASSES = 1000


def softmax(logits):
    shifted = logits - logits.max(axis=-1, keepdims=True)
    e = np.exp(shifted)
    return e / e.sum(axis=-1, keepdims=True)


def workload():
    return softmax, (np.random.randn(BATCH, CLASSES).astype(np.float32),)
