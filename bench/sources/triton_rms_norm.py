import torch
import triton
import triton.language as tl

ROWS, COLS = 8192, 4096


@triton.jit
def rms_norm_kernel(x_ptr, gain_ptr, out_ptr, cols, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    col = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * cols + col, mask=col < cols, other=0.0)
    gain = tl.load(gain_ptr + col, mask=col < cols)
    scale = tl.rsqrt(tl.sum(x * x, axis=0) / cols + eps)
    tl.store(out_ptr + row * cols + col, x * scale * gain, mask=col < cols)


def rms_norm(x, gain):
    out = torch.empty_like(x)
    rows, cols = x.shape
    rms_norm_kernel[(rows,)](x, gain, out, cols, 1e-5, BLOCK=triton.next_power_of_2(cols))
    return out


def workload():
    return rms_norm, (torch.randn(ROWS, COLS, device="cuda"), torch.ones(COLS, device="cuda"))
