import jax.numpy as jnp

EPISODES = 512
STEPS = 4096


def running_total(rewards):
    return jnp.cumsum(rewards, axis=1)


def workload():
    return running_total, (jnp.ones((EPISODES, STEPS)),)
