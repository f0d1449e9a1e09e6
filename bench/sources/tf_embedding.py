import tensorflow as tf

VOCAB, WIDTH, TOKENS = 50000, 768, 8192


def workload():
    table = tf.Variable(tf.random.normal([VOCAB, WIDTH]))

    def embed(ids):
        return tf.gather(table, ids)

    return embed, (tf.random.uniform([TOKENS], maxval=VOCAB, dtype=tf.int32),)
