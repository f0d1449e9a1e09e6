import jax.numpy as jnp


def attention_scores(q, k):
    return jnp.einsum("hqd,hkd->hqk", q, k) / jnp.sqrt(q.shape[-1])


def workload(heads=16, queries=1024, keys=2048, depth=64):
    return attention_scores, (jnp.zeros((heads, queries, depth)), jnp.zeros((heads, keys, depth)))
