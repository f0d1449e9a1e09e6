import torch
import triton
import triton.language as tl

M, N = 4096, 11008


@triton.jit
def dequantize_kernel(q_ptr, scale_ptr, out_ptr, m, n, TILE: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)
    cols = tl.program_id(1) * TILE + tl.arange(0, TILE)
    offsets = rows[:, None] * n + cols[None, :]
    inside = (rows[:, None] < m) & (cols[None, :] < n)
    q = tl.load(q_ptr + offsets, mask=inside).to(tl.float32)
    scale = tl.load(scale_ptr + rows, mask=rows < m)
    tl.store(out_ptr + offsets, q * scale[:, None], mask=inside)


def dequantize(q, scale):
    m, n = q.shape
    out = torch.empty(m, n, device=q.device)
    dequantize_kernel[(triton.cdiv(m, 32), triton.cdiv(n, 32))](q, scale, out, m, n, TILE=32)
    return out


def workload():
    q = torch.randint(-128, 128, (M, N), dtype=torch.int8, device="cuda")
    return dequantize, (q, torch.rand(M, device="cuda"))
