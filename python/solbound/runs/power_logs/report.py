"""A power log on its own."""

import os

from solbound import _core
from solbound.result import Result
from solbound.runs.power_logs import read_power_log


class PowerReport(Result):
    """A run's watts apart from idle, and any sign of throttling. docs/results.md describes the fields."""

    kind = "power"


def power(log: str | os.PathLike[str], column: str | None = None) -> PowerReport:
    """Reads a log of tegrastats or nvidia-smi, or a table of times and watts. `column` picks one of several powers."""
    return PowerReport(_core.power_json(read_power_log(log, column)))
