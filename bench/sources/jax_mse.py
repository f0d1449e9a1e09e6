import jax
import jax.numpy as jnp


def squared_error(prediction, target):
    return jnp.mean((prediction - target) ** 2)


def workload(batch=2048, features=512):
    first, second = jax.random.split(jax.random.key(0))
    shape = (batch, features)
    return jax.vmap(squared_error), (jax.random.normal(first, shape), jax.random.normal(second, shape))
