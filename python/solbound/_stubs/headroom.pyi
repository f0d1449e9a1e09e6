from collections.abc import Sequence

from solbound._core import Device, Generation, Trace, Workload

def parse_duration(written: str, /) -> float: ...
def parse_share(written: str, /) -> float: ...

class Measurement:
    def __init__(self, samples: Sequence[float], baseline: float | None, is_own: bool, /) -> None: ...

def headroom_json(
    subject: Workload | Generation,
    source: str,
    device: Device,
    fp32: str,
    measurement: Measurement,
    trace: Trace | None,
    step: str,
    traced_device: int | None,
    /,
) -> str: ...
def unit_in(unit: str, base: str, /) -> float | None: ...

class SavedResult:
    @staticmethod
    def read(json_text: str, /) -> SavedResult: ...

class Verdict:
    passed: bool
    sentence: str

def difference_json(before: SavedResult, after: SavedResult, /) -> str: ...
def check_efficiency(result: SavedResult, least: float, /) -> Verdict: ...
def check_regression(before: SavedResult, after: SavedResult, most: float, /) -> Verdict: ...
