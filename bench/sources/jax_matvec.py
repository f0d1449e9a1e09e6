import jax
import jax.numpy as jnp

M, N = 8192, 4096


@jax.jit
def matvec(a, v):
    return a @ v


def workload():
    return matvec, (jnp.ones((M, N)), jnp.ones(N))
