"""A power log on its own."""

import json
import os

from solbound.result import Result
from solbound.runs.power_logs import power_section, read_power_log


class PowerReport(Result):
    """A run's watts apart from idle, and any sign of throttling. docs/power.md describes the fields."""

    kind = "power"


def power(log: str | os.PathLike[str]) -> PowerReport:
    """Reads a log of tegrastats or nvidia-smi, or a table of times and watts."""
    return PowerReport(json.dumps({"schema": 1, "power": power_section(read_power_log(log))}))
