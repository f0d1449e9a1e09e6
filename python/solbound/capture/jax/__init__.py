"""From a JAX function to an op graph, by way of its jaxpr. docs/models.md describes what is made of each construct."""

from solbound.errors import require

require("jax", "a JAX workload", "jax")
