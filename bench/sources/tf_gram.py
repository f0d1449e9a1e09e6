import tensorflow as tf

BATCH, PIXELS, CHANNELS = 16, 4096, 256


def gram_matrix(features):
    return tf.matmul(features, features, transpose_a=True)


def workload():
    return gram_matrix, (tf.random.normal([BATCH, PIXELS, CHANNELS]),)
