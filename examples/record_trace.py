"""Records a trace for `solbound trace`: a small block, behind a slow data loader, with a needless copy.

python examples/record_trace.py trace.json.gz
"""

import sys
import time

import torch
from torch import nn
from torch.profiler import ProfilerActivity, profile, schedule


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.up = nn.Linear(512, 2048)
        self.down = nn.Linear(2048, 512)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        hidden = nn.functional.gelu(self.up(x))
        result: torch.Tensor = x + self.down(hidden.t().contiguous().t())
        return result


class SlowData(torch.utils.data.Dataset[torch.Tensor]):
    def __len__(self) -> int:
        return 5

    def __getitem__(self, index: int) -> torch.Tensor:
        time.sleep(0.05)
        return torch.ones(256, 512)


def block() -> tuple[nn.Module, tuple[torch.Tensor]]:
    """The same work as a target: examples/record_trace.py:block."""
    return Block(), (torch.ones(256, 512),)


def record(path: str) -> None:
    model = Block()
    with (
        torch.no_grad(),
        profile(
            activities=[ProfilerActivity.CPU],
            schedule=schedule(wait=0, warmup=2, active=3, repeat=1),
            record_shapes=True,
            with_stack=True,
            on_trace_ready=lambda done: done.export_chrome_trace(path),
        ) as profiler,
    ):
        for batch in torch.utils.data.DataLoader(SlowData(), batch_size=None):
            model(batch)
            profiler.step()


if __name__ == "__main__":
    record(sys.argv[1])
