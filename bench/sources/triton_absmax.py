import torch
import triton
import triton.language as tl


@triton.jit
def absmax_kernel(x_ptr, out_ptr, stride, cols, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    col = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * stride + col, mask=col < cols, other=0.0)
    tl.store(out_ptr + row, tl.max(tl.abs(x), axis=0))


def row_absmax(x):
    out = x.new_empty(x.shape[0])
    absmax_kernel[(x.shape[0],)](x, out, x.stride(0), x.shape[1], BLOCK=triton.next_power_of_2(x.shape[1]))
    return out


def workload(rows=4096, cols=8192):
    return row_absmax, (torch.randn(rows, cols, device="cuda"),)
