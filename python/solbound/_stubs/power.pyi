from collections.abc import Sequence

class PowerSample:
    def __init__(
        self,
        watts: float,
        seconds: float | None,
        utilisation: float | None,
        hertz: float | None,
        celsius: float | None,
        reasons: int | None = None,
    ) -> None: ...

class PowerSeries:
    def __init__(self, name: str, samples: Sequence[PowerSample], /) -> None: ...

class PowerLog:
    def __init__(
        self, source: str, log_format: str, measures: str, devices: Sequence[PowerSeries], notes: Sequence[str], /
    ) -> None: ...
    def report(self, seconds: float | None, flops: float | None, /) -> str: ...
