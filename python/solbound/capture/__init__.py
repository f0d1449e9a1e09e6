"""Drives PyTorch to record the operators that a workload runs, without allocating its tensors."""

from solbound.errors import InputError

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    raise InputError("this workload needs PyTorch; install it with `pip install torch`") from error
