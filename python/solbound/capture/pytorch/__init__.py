"""PyTorch, under fake tensors."""

from solbound.errors import require

require("torch", "a PyTorch workload", extra="torch")
