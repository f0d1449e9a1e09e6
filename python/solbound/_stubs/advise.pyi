from solbound._core import Device, Generation, Trace, Workload

class AdviceOptions:
    def __init__(
        self,
        fp32: str,
        measured: float | None,
        launch: float | None,
        prune: float | None,
        near: float | None,
        least: float | None,
        /,
    ) -> None: ...

def advice_json(
    subject: Workload | Generation,
    source: str,
    device: Device,
    options: AdviceOptions,
    trace: Trace | None,
    step: str,
    /,
) -> str: ...
