from solbound._core import Device, Generation, Workload

class ParallelLayout:
    @staticmethod
    def read(
        devices: int | None, schemes: str, interconnect: str, microbatches: int | None, device: Device, /
    ) -> ParallelLayout: ...

def parallel_report(
    subject: Workload | Generation, source: str, device: Device, fp32: str, layout: ParallelLayout, /
) -> str: ...
