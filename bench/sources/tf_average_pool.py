import tensorflow as tf


@tf.function
def global_average_pool(images):
    return tf.reduce_mean(images, axis=[1, 2])


def workload(batch=64, height=56, width=48, channels=256):
    return global_average_pool, (tf.ones([batch, height, width, channels]),)
