import torch
from torch.nn import functional


def swiglu(gate, up):
    return functional.silu(gate) * up


def workload(tokens=8192, hidden=14336):
    return swiglu, (torch.randn(tokens, hidden, device="cuda"), torch.randn(tokens, hidden, device="cuda"))
