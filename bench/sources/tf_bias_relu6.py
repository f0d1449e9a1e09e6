import tensorflow as tf

BATCH, CHANNELS = 4096, 1280


def activate(x, bias):
    return tf.nn.relu6(tf.nn.bias_add(x, bias))


def workload():
    return activate, (tf.random.uniform([BATCH, CHANNELS]), tf.zeros([CHANNELS]))
